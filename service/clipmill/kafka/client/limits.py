"""How large a message each topic that a worker writes takes. An operator may change that at any time."""

import time
from contextlib import suppress

from clipmill.errors import ClipmillError
from clipmill.kafka.client.records import Message
from clipmill.kafka.client.topics import KAFKA_MAX_MESSAGE_BYTES, describe_topic
from clipmill.settings.kafka import KafkaSettings

_FRESH_SECONDS = 1
_DISTRUST_SECONDS = 600


class SizeLimits:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._stated: dict[str, int] = {}
        self._read_at = float("-inf")
        self._refused: dict[str, tuple[int, float]] = {}

    def refresh(self) -> None:
        """Raises a ClipmillError if the broker does not say."""
        self._read_at = time.monotonic()
        for topic in (self._settings.results_topic, self._settings.dead_letters_topic):
            self._read(topic)

    def _read(self, topic: str) -> None:
        self._stated[topic] = min(
            describe_topic(self._settings, topic).max_message_bytes, self._settings.max_request_bytes
        )

    def refused(self, message: Message) -> None:
        """Believe the broker's refusal for a while: an ACL may hide the topic's true limit."""
        self._refused[message.topic] = message.size, time.monotonic() + _DISTRUST_SECONDS

    def fits(self, message: Message) -> bool:
        """If a further topic does not say, Kafka's default is assumed."""
        stated = self._stated.get(message.topic)
        if stated is None or (message.size > stated and time.monotonic() - self._read_at > _FRESH_SECONDS):
            self._stated.setdefault(message.topic, KAFKA_MAX_MESSAGE_BYTES)
            with suppress(ClipmillError):
                self._read(message.topic)
            self._read_at = time.monotonic()
        refused_size, until = self._refused.get(message.topic, (0, float("-inf")))
        return message.size <= self._stated[message.topic] and (message.size < refused_size or time.monotonic() > until)
