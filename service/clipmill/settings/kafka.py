"""Settings of the broker, the topics, delivery and security."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, PrivateAttr, SecretStr, model_validator

from clipmill.settings.section import Section

_Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
# RFC 7628, section 3.1.
_ExtensionName = Annotated[str, Field(pattern=r"^[A-Za-z]+$")]
_ExtensionValue = Annotated[str, Field(pattern=r"^[ -~]+$")]
_PREFIXED = ("group_id", "jobs_topic", "results_topic", "dead_letters_topic", "replays_topic")


class KafkaSettings(Section):
    bootstrap_servers: str = Field(default="localhost:9092", min_length=1)
    """Brokers, as `host:port` separated by commas."""
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "clipmill"
    """Takes the place of `clipmill` in the default names of the group and of every topic, for a separate campaign."""
    group_id: str = Field(default="clipmill", min_length=1)
    """The consumer group that the workers share."""
    jobs_topic: _Topic = "clipmill.jobs"
    """Where jobs are read."""
    results_topic: _Topic = "clipmill.results"
    """Where results are written."""
    dead_letters_topic: _Topic = "clipmill.dead-letters"
    """Where failed jobs are written."""
    replays_topic: _Topic = "clipmill.replays"
    """Where `dlq replay` marks the dead letters that it has replayed. It is compacted."""
    session_timeout_ms: PositiveInt = 45000
    """How long a silent worker keeps its partitions."""
    max_poll_interval_ms: PositiveInt = 300000
    """How long a worker whose loop is stuck keeps its partitions. The time that jobs take does not count."""
    delivery: Literal["exactly-once", "at-least-once"] = "exactly-once"
    """`at-least-once` is for brokers without transactions."""
    transactional_id_prefix: str | None = None
    """What transactional ids start with, for ACLs. The default is the group id."""
    accept_lost_jobs: bool = False
    """Carry on from the start of the log when retention has deleted unfinished jobs, instead of stopping."""
    max_commit_metadata_bytes: int = Field(default=4096, ge=256)
    """The broker's `offset.metadata.max.bytes`. Event Hubs allows 1024."""
    max_request_bytes: int = Field(default=64 << 20, ge=1 << 16)
    """The most to send in one request, and so in one message. For Event Hubs, 1000000."""
    max_idle_seconds: int = Field(default=540, ge=60)
    """An idle connection is closed after this, before the network drops it. For Event Hubs, 180."""
    compression: bool = True
    """Whether submitted and replayed jobs are compressed with gzip. Turn it off for a service that refuses them."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """Whether to use TLS, SASL or both."""
    ssl_ca_file: Path | None = None
    """The authorities that the brokers' certificates must come from, as PEM. The default is the system's."""
    ssl_cert_file: Path | None = None
    """A client certificate, as PEM, for mutual TLS."""
    ssl_key_file: Path | None = None
    """Its private key, as PEM without a passphrase, unless `ssl_cert_file` holds that too."""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None = None
    """How to authenticate. AWS_MSK_IAM takes AWS's usual credentials and region, and no user or password."""
    sasl_username: str | None = None
    """The user; for OAUTHBEARER with `sasl_token_url`, the client id."""
    sasl_password: SecretStr | None = None
    """The password. For OAUTHBEARER it is the token, or with `sasl_token_url` the client secret."""
    sasl_password_file: Path | None = None
    """A file that holds `sasl_password`; space around it is ignored. OAUTHBEARER reads it again at each login."""
    sasl_token_url: str | None = None
    """An OAuth token endpoint, asked for tokens with the client-credentials grant."""
    sasl_token_scope: str | None = None
    """The scope to ask it for."""
    sasl_extensions: dict[_ExtensionName, _ExtensionValue] | None = None
    """Sent with an OAUTHBEARER login, such as Confluent Cloud's `logicalCluster` and `identityPoolId`. As JSON."""

    _workers_topic: str | None = PrivateAttr(None)

    @property
    def urgent_topic(self) -> str:
        return f"{self.jobs_topic}.urgent"

    @property
    def deferred_topic(self) -> str:
        """One for each group, since another would run this one's copies as well as the jobs themselves."""
        return f"{self.jobs_topic}.deferred.{re.sub(r'[^A-Za-z0-9._-]', '_', self.group_id)}"[:249]

    @property
    def job_topics(self) -> tuple[str, str, str]:
        """All that a worker takes jobs from."""
        return self.jobs_topic, self.urgent_topic, self.deferred_topic

    @property
    def recipes_topic(self) -> str:
        return f"{self._workers_topic or self.jobs_topic}.recipes"

    @property
    def cancellations_topic(self) -> str:
        return f"{self._workers_topic or self.jobs_topic}.cancellations"

    @property
    def splitter(self) -> Self:
        """The splitters' view: videos are their jobs, and each SplitResult is a result. The rest is shared."""
        names = {"jobs_topic": f"{self.jobs_topic}.videos", "results_topic": f"{self.jobs_topic}.splits"}
        view = self.model_copy(update={**names, "group_id": f"{self.group_id}-splitter"})
        view._workers_topic = self.jobs_topic
        return view

    @model_validator(mode="before")
    @classmethod
    def _prefixed(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not isinstance(prefix := values.get("prefix"), str):
            return values
        return {name: cls.model_fields[name].default.replace("clipmill", prefix) for name in _PREFIXED} | values

    @model_validator(mode="after")
    def _distinct_topics(self) -> Self:
        if len({self.jobs_topic, self.results_topic, self.dead_letters_topic, self.replays_topic}) < 4:
            raise ValueError("the jobs, results, dead-letters and replays topics must have four different names")
        return self

    @model_validator(mode="after")
    def _complete_security(self) -> Self:
        given = {name for name, value in self if value is not None}
        for prefix, protocol in (("sasl_", "SASL"), ("ssl_", "SSL")):
            unused = sorted(name for name in given if name.startswith(prefix))
            if unused and protocol not in self.security_protocol:
                raise ValueError(f"{unused[0]} is set, but security_protocol {self.security_protocol} would ignore it")
        if self.ssl_key_file and not self.ssl_cert_file:
            raise ValueError("ssl_key_file needs ssl_cert_file")
        if "SASL" not in self.security_protocol:
            return self
        if self.sasl_mechanism is None:
            raise ValueError(f"security_protocol {self.security_protocol} needs sasl_mechanism")
        if self.sasl_mechanism == "AWS_MSK_IAM":
            if self.security_protocol != "SASL_SSL":
                raise ValueError("sasl_mechanism AWS_MSK_IAM needs security_protocol SASL_SSL")
            if unused := sorted(name for name in given - {"sasl_mechanism"} if name.startswith("sasl_")):
                raise ValueError(f"{unused[0]} is set, but sasl_mechanism AWS_MSK_IAM would ignore it")
            return self
        if len(given & {"sasl_password", "sasl_password_file"}) != 1:
            raise ValueError("SASL needs one of sasl_password and sasl_password_file")
        for name in ("sasl_token_url", "sasl_extensions"):
            if getattr(self, name) and self.sasl_mechanism != "OAUTHBEARER":
                raise ValueError(f"{name} needs sasl_mechanism OAUTHBEARER")
        if not self.sasl_username and (self.sasl_mechanism != "OAUTHBEARER" or self.sasl_token_url):
            raise ValueError(f"sasl_mechanism {self.sasl_mechanism} needs sasl_username")
        return self
