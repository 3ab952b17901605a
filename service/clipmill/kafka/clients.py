"""Make kafka-python's clients from the settings, and turn their errors into ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, errors
from kafka.net.compat import KafkaNetClient

from clipmill.errors import ClipmillError, ConfigError
from clipmill.kafka import patches
from clipmill.kafka.records import Record
from clipmill.kafka.security import security_options
from clipmill.settings.kafka import KafkaSettings

patches.apply()

CONNECT_SECONDS = 10
# The client can strand a half-read fetch when its partition is paused, so every poll takes all that has arrived.
_ALL_RECORDS = 1 << 30

_Client = TypeVar("_Client")


class BrokerError(ClipmillError):
    """The broker did not answer, or refused. Trying again may help."""


@contextmanager
def broker_errors(doing: str) -> Iterator[None]:
    """`doing` completes the sentence "could not ..."."""
    try:
        yield
    except errors.AuthorizationError as error:
        raise ConfigError(f"could not {doing}: an ACL denies it ({error})") from error
    except (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError) as error:
        raise ConfigError(f"could not {doing}: the login failed; check the kafka.sasl_* settings ({error})") from error
    except errors.KafkaError as error:
        raise BrokerError(f"could not {doing}: {error}") from error


def connect(kind: Callable[..., _Client], settings: KafkaSettings, **options: Any) -> _Client:
    """A connected client. Raises BrokerError or ConfigError."""
    servers = [server.strip() for server in settings.bootstrap_servers.split(",") if server.strip()]
    networks: list[Any] = []

    def network(**config: Any) -> Any:
        networks.append(KafkaNetClient(**config))
        return networks[-1]

    try:
        with broker_errors(f"connect to Kafka at {settings.bootstrap_servers}"):
            return kind(
                bootstrap_servers=servers,
                client_id="clipmill",
                bootstrap_timeout_ms=CONNECT_SECONDS * 1000,
                reconnect_backoff_max_ms=2000,
                kafka_client=network,
                **security_options(settings),
                **options,
            )
    except (ClipmillError, ValueError) as error:
        # A constructor that fails leaves its thread and sockets behind.
        for made in networks:
            made.close()
        if isinstance(error, ValueError):
            raise ConfigError(f"kafka.bootstrap_servers must be host:port, not {servers}: {error}") from None
        if isinstance(error.__cause__, errors.KafkaTimeoutError):
            raise BrokerError(
                f"no Kafka broker answers at {settings.bootstrap_servers} over {settings.security_protocol}; check "
                "kafka.bootstrap_servers, kafka.security_protocol and, for TLS, kafka.ssl_ca_file"
            ) from None
        raise


@contextmanager
def admin_client(settings: KafkaSettings, doing: str) -> Iterator[Any]:
    with connect(KafkaAdminClient, settings) as admin, broker_errors(doing):
        yield admin


def new_consumer(settings: KafkaSettings, **options: Any) -> Any:
    """It reads committed records only, and never chooses an offset or commits one by itself."""
    return connect(
        KafkaConsumer,
        settings,
        isolation_level="read_committed",
        enable_auto_commit=False,
        auto_offset_reset="none",
        allow_auto_create_topics=False,
        max_poll_records=_ALL_RECORDS,
        metrics_enabled=False,
        **options,
    )


def poll_records(consumer: Any, seconds: float) -> dict[int, list[Record]]:
    """What has arrived, by partition."""
    return {
        place.partition: [Record(r.topic, r.partition, r.offset, r.timestamp, r.key, r.value, r.headers) for r in batch]
        for place, batch in consumer.poll(timeout_ms=seconds * 1000).items()
    }
