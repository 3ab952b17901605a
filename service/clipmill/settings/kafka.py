"""Settings of the broker, the topics and delivery."""

from typing import Literal

from pydantic import PositiveInt

from clipmill.settings.section import Section


class KafkaSettings(Section):
    bootstrap_servers: str = "localhost:9092"
    """Brokers, as `host:port` separated by commas."""
    group_id: str = "clipmill"
    """The consumer group that the workers share."""
    jobs_topic: str = "clipmill.jobs"
    """Where jobs are read."""
    results_topic: str = "clipmill.results"
    """Where results are written."""
    dead_letters_topic: str = "clipmill.dead-letters"
    """Where failed jobs are written."""
    session_timeout_ms: PositiveInt = 45000
    """How long a silent worker keeps its partitions."""
    delivery: Literal["exactly-once", "at-least-once"] = "exactly-once"
    """`at-least-once` is for brokers without transactions."""
