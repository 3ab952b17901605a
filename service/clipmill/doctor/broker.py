"""Check the broker, the topics and transactions."""

from collections.abc import Iterator

from clipmill.doctor.finding import Finding, Level, amount
from clipmill.kafka import BrokerError, Topic, access_problems, describe_topic
from clipmill.settings.kafka import KafkaSettings

_DAY_MS = 86_400_000


def check_broker(settings: KafkaSettings) -> Iterator[Finding]:
    if problems := access_problems(settings):
        yield from (Finding(Level.ERROR, "kafka", problem) for problem in problems)
        return
    yield Finding(Level.OK, "kafka", f"{settings.bootstrap_servers} allows {settings.delivery} delivery")
    try:
        names = (settings.jobs_topic, settings.results_topic, settings.dead_letters_topic)
        topics = [describe_topic(settings, name) for name in names]
    except BrokerError as error:
        yield Finding(Level.DOWN, "kafka", f"{error}; check the broker")
        return
    yield Finding(Level.OK, "topics", f"{settings.jobs_topic} has partitions for up to {topics[0].partitions} workers")
    for topic in topics:
        if loss := _how_records_are_lost(topic):
            yield Finding(Level.WARNING, "topics", f"{topic.name} {loss}")


def _how_records_are_lost(topic: Topic) -> str | None:
    if not topic.config:
        return "hides its retention; grant DescribeConfigs on it"
    if (milliseconds := int(topic.config.get("retention.ms", -1))) >= 0:
        return f"deletes records after {milliseconds / _DAY_MS:.3g} days, read or not; set retention.ms=-1"
    if (size := int(topic.config.get("retention.bytes", -1))) >= 0:
        return f"deletes records beyond {amount(size)} a partition, read or not; set retention.bytes=-1"
    return None
