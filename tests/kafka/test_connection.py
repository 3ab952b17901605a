"""Connecting past a silent bootstrap server, and keeping to a service's request size."""

import random
import socket

import pytest

from clipmill.kafka import describe_topic
from clipmill.kafka.client import internals
from clipmill.kafka.client.connection import new_consumer
from clipmill.kafka.client.publisher import Publisher, TooLarge
from clipmill.kafka.client.records import Message


def test_a_bootstrap_server_that_never_answers_is_passed_over_and_remembered(topics, monkeypatch):
    monkeypatch.setattr(random, "choice", lambda servers: min(servers, key=lambda server: server.port != port))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port, working = silent.getsockname()[1], topics.settings.bootstrap_servers
        settings = topics.settings.model_copy(update={"bootstrap_servers": f"127.0.0.1:{port},{working},{working}"})
        assert describe_topic(settings, settings.jobs_topic).partitions == topics.partitions
        Publisher(settings, settings.group_id).close()
        new_consumer(settings).close()
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_no_request_is_larger_than_the_service_takes(topics, monkeypatch):
    sizes, create = [], internals.KafkaProducer.__init__

    def watched(producer, **options):
        create(producer, **options)
        request = producer._sender._produce_request

        def measured(node, acks, timeout, batches):
            sizes.append(sum(batch.records.size_in_bytes() for batch in batches))
            return request(node, acks, timeout, batches)

        producer._sender._produce_request = measured

    monkeypatch.setattr(internals.KafkaProducer, "__init__", watched)
    settings = topics.settings.model_copy(update={"max_request_bytes": 100_000, "compression": False})
    with Publisher(settings, compress=True) as publisher:
        publisher.publish([Message(settings.jobs_topic, str(n).encode(), b"x" * 30_000) for n in range(20)])
        assert max(sizes) <= 100_000 < 20 * 30_000 < sum(sizes)
        with pytest.raises(TooLarge):
            publisher.publish([Message(settings.jobs_topic, b"big", b"x" * 100_000)])
