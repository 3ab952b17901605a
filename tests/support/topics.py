"""A set of clipmill's topics, written and read with confluent-kafka, so that no count rests on our own client."""

import json
import time
import uuid
from collections import Counter

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from clipmill.settings.kafka import KafkaSettings


def wait_for(condition, seconds=120, what=None):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what or condition}"
        time.sleep(0.1)
    return value


def headers_of(message):
    return {name: value and value.decode(errors="replace") for name, value in message.headers() or []}


class Topics:
    def __init__(self, address, partitions=3):
        name = f"test-{uuid.uuid4().hex[:8]}"
        self.settings = KafkaSettings(
            bootstrap_servers=address,
            group_id=name,
            jobs_topic=f"{name}.jobs",
            results_topic=f"{name}.results",
            dead_letters_topic=f"{name}.dead-letters",
            replays_topic=f"{name}.replays",
        )
        self.client = {"bootstrap.servers": address, "log_level": 0, "reconnect.backoff.max.ms": 500}
        self.admin = AdminClient(self.client)
        self.partitions = partitions
        self._seen = {self.settings.results_topic: [], self.settings.dead_letters_topic: []}
        self._sent = 0

    def __enter__(self):
        self.create(self.settings.jobs_topic, self.partitions)
        for topic in self._seen:
            self.create(topic)
        self._producer = self.producer()
        self._reader = self.consumer()
        self._reader.assign([TopicPartition(topic, 0, 0) for topic in self._seen])
        return self

    def __exit__(self, *_):
        self._reader.close()

    @property
    def environment(self):
        """The variables that point a clipmill process at these topics."""
        return {f"CLIPMILL_KAFKA__{k.upper()}": v for k, v in self.settings.model_dump(exclude_unset=True).items()}

    def create(self, topic, partitions=1, **config):
        self.admin.create_topics([NewTopic(topic, partitions, config={"retention.ms": "-1", **config})])[topic].result()
        self._wait_for_partitions(topic, partitions)

    def add_partitions(self, total):
        topic = self.settings.jobs_topic
        self.admin.create_partitions([NewPartitions(topic, total)])[topic].result()
        self._wait_for_partitions(topic, total)
        self.partitions = total
        self._producer = self.producer()

    def _wait_for_partitions(self, topic, count):
        wait_for(lambda: len(self.admin.list_topics(topic, timeout=30).topics[topic].partitions) == count)

    def producer(self, **config):
        return Producer({**self.client, "enable.idempotence": True, "message.max.bytes": 8 << 20, **config})

    def consumer(self, **config):
        reading = {"group.id": "reader", "enable.auto.commit": False, "isolation.level": "read_committed"}
        return Consumer({**self.client, **reading, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 100, **config})

    def submit(self, *jobs, topic=None, partition=None, producer=None, **record):
        """Send jobs (dicts, or raw values) to the partitions in turn. Returns each record's (partition, offset)."""
        producer, delivered = producer or self._producer, {}
        for number, job in enumerate(jobs):
            producer.produce(
                topic or self.settings.jobs_topic,
                json.dumps(job).encode() if isinstance(job, dict) else job,
                partition=self._sent % self.partitions if partition is None else partition,
                on_delivery=lambda error, message, number=number: delivered.update({number: (error, message)}),
                **record,
            )
            self._sent += 1
        assert producer.flush(120) == 0
        assert not [error for error, _ in delivered.values() if error]
        return [(message.partition(), message.offset()) for _, (_, message) in sorted(delivered.items())]

    def _read(self, topic):
        while messages := self._reader.consume(1000, timeout=0):
            for message in messages:
                if not message.error():
                    keep = json.loads(message.value()) if message.topic() == self.settings.results_topic else message
                    self._seen[message.topic()].append(keep)
        return list(self._seen[topic])

    def results(self):
        """The committed results so far, as dicts."""
        return self._read(self.settings.results_topic)

    def dead_letters(self):
        """The committed dead letters so far, as confluent-kafka's messages. See `headers_of`."""
        return self._read(self.settings.dead_letters_topic)

    def outcomes(self):
        """How many outcomes each (partition, offset) of the jobs topic has."""
        sources = [result["details"]["source"] for result in self.results()]
        letters = [headers_of(letter) for letter in self.dead_letters()]
        return Counter(
            [(source["partition"], source["offset"]) for source in sources]
            + [(int(h["clipmill.source.partition"]), int(h["clipmill.source.offset"])) for h in letters]
        )

    def wait_for_outcomes(self, count, seconds=120):
        wait_for(lambda: len(self.results()) + len(self.dead_letters()) >= count, seconds, f"{count} outcomes")

    def commits(self):
        """The group's commit for each partition: `.offset` (negative if there is none) and `.metadata`."""
        consumer = self.consumer(**{"group.id": self.settings.group_id, "isolation.level": "read_uncommitted"})
        try:
            return consumer.committed(self._job_partitions(), timeout=60)
        finally:
            consumer.close()

    def _job_partitions(self):
        return [TopicPartition(self.settings.jobs_topic, number) for number in range(self.partitions)]

    def lag(self):
        ends = [self._reader.get_watermark_offsets(partition, timeout=60)[1] for partition in self._job_partitions()]
        return sum(end - max(commit.offset, 0) for end, commit in zip(ends, self.commits(), strict=True))

    def settle(self, seconds=120):
        """Wait until the group has committed the whole topic and every outcome is read. Returns `outcomes()`."""

        def drained():
            try:
                return self.lag() == 0
            except KafkaException:
                return False

        wait_for(drained, seconds, "the group to commit every job")
        self.wait_for_outcomes(sum(len(self.read_all(topic)) for topic in self._seen))
        return self.outcomes()

    def read_all(self, topic):
        """Every committed record of a topic, once its open transactions have ended."""
        partitions = [TopicPartition(topic, n, 0) for n in self.admin.list_topics(topic, 60).topics[topic].partitions]
        everything = self.consumer(**{"isolation.level": "read_uncommitted"})
        ends = {p.partition: everything.get_watermark_offsets(p, timeout=60)[1] for p in partitions}
        everything.close()
        consumer, messages = self.consumer(**{"enable.partition.eof": True}), []
        consumer.assign(partitions)

        def read_to_the_ends():
            while batch := consumer.consume(1000, timeout=0):
                for message in batch:
                    if not message.error():
                        messages.append(message)
                    elif message.offset() is not None and message.offset() >= ends.get(message.partition(), 0):
                        ends.pop(message.partition(), None)
            return not ends

        wait_for(read_to_the_ends, what=f"the end of {topic}")
        consumer.close()
        return messages
