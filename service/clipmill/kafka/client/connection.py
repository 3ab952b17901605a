"""Make kafka-python's clients from the settings, and turn their errors into ours."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, errors

from clipmill.errors import ClipmillError, ConfigError
from clipmill.kafka.client import internals
from clipmill.kafka.client.records import Record
from clipmill.kafka.client.security import security_options
from clipmill.settings.kafka import KafkaSettings

internals.patch()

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
    except internals.LOGIN_ERRORS as error:
        raise ConfigError(f"could not {doing}: the login failed; check the kafka.sasl_* settings ({error})") from error
    except errors.KafkaError as error:
        raise BrokerError(f"could not {doing}: {error}") from error


def connect(kind: Callable[..., _Client], settings: KafkaSettings, **options: Any) -> _Client:
    """A connected client. Raises BrokerError or ConfigError."""
    servers = [server.strip() for server in settings.bootstrap_servers.split(",") if server.strip()]
    seconds = CONNECT_SECONDS + internals.FIRST_TRY_SECONDS * (len(servers) - 1)
    options.setdefault("metadata_max_age_ms", min(settings.max_idle_seconds, 300) * 1000)
    networks: list[internals.WatchedNetwork] = []

    def network(**config: Any) -> internals.WatchedNetwork:
        networks.append(internals.WatchedNetwork(**config))
        return networks[-1]

    with broker_errors(f"connect to Kafka at {settings.bootstrap_servers}"), ExitStack() as unless_connected:
        # A constructor that fails leaves its thread and sockets behind.
        unless_connected.callback(lambda: [made.close() for made in networks])
        try:
            client = kind(
                bootstrap_servers=servers,
                client_id="clipmill",
                bootstrap_timeout_ms=seconds * 1000,
                connections_max_idle_ms=settings.max_idle_seconds * 1000,
                reconnect_backoff_max_ms=2000,
                kafka_client=network,
                **security_options(settings),
                **options,
            )
        except (ValueError, IndexError):
            raise ConfigError(f"kafka.bootstrap_servers must be host:port, not {servers}") from None
        except errors.KafkaTimeoutError as error:
            raise BrokerError(
                f"no Kafka broker answers at {settings.bootstrap_servers} over {settings.security_protocol} "
                f"({networks[0].last_failure or error}); check kafka.bootstrap_servers, kafka.security_protocol "
                "and, for TLS, kafka.ssl_ca_file"
            ) from None
        unless_connected.pop_all()
    networks[0].stop_watching()
    return client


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


@contextmanager
def closed_after(consumer: Any) -> Iterator[Any]:
    try:
        yield consumer
    finally:
        # An abandoned generator gets here as Python exits, when `close` would wait for a thread that is gone.
        if not sys.is_finalizing():
            consumer.close()


def poll_records(consumer: Any, seconds: float) -> dict[int, list[Record]]:
    """What has arrived, by partition."""
    return {
        place.partition: [Record(r.topic, r.partition, r.offset, r.timestamp, r.key, r.value, r.headers) for r in batch]
        for place, batch in consumer.poll(timeout_ms=seconds * 1000).items()
    }
