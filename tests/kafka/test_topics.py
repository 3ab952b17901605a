"""The topics that clipmill creates lose nothing, whatever the broker's defaults."""

import pytest

from clipmill.kafka import create_topics, describe_topic
from clipmill.settings.kafka import KafkaSettings
from devtools.broker import cluster


@pytest.mark.slow
@pytest.mark.usefixtures("broker")
def test_every_topic_keeps_its_records_for_ever_on_more_than_one_broker():
    lossy = {"default.replication.factor": 1, "log.retention.bytes": 1 << 30, "log.cleanup.policy": "compact,delete"}
    with cluster(3, **lossy, **{"min.insync.replicas": 1}) as brokers:
        settings = KafkaSettings(bootstrap_servers=brokers[0].address)
        topics = {name: describe_topic(settings, name) for name in create_topics(settings, 2)}
    assert {(topic.replication_factor, topic.config["min.insync.replicas"]) for topic in topics.values()} == {(3, "2")}
    for name in (*settings.job_topics, settings.results_topic, settings.dead_letters_topic):
        config = topics.pop(name).config
        assert [config[key] for key in ("retention.ms", "retention.bytes", "cleanup.policy")] == ["-1", "-1", "delete"]
    assert {topic.config["cleanup.policy"] for topic in topics.values()} == {"compact"}
