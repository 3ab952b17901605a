"""Watch the topics that a worker can do without. It has a thread of its own, so that no job ever waits for one."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress

import structlog

from clipmill.errors import ClipmillError, ConfigError
from clipmill.kafka.client.connection import admin_client, broker_errors
from clipmill.kafka.client.publisher import Publisher
from clipmill.kafka.client.topics import MissingTopic, Topic, describe, ensure_topics, notices_topic
from clipmill.kafka.outages import MOST_OUTAGES, REPEAT_SECONDS, Gap, Notice
from clipmill.settings.kafka import KafkaSettings

_MISSING_SECONDS = 2
_KNOWN_SECONDS = 60  # also for a denied one, since the broker logs each denial

log = structlog.get_logger()


class OptionalTopics:
    """It finds those that can be read, makes the deferred topic at the first outage, and publishes notices."""

    def __init__(self, settings: KafkaSettings, cancellations_topic: str) -> None:
        self._settings = settings
        self.readable: Mapping[str, Topic] = {}
        self.outages: Mapping[str, str] = {}
        """The worker sets this."""
        self.gaps: deque[Gap] = deque()
        """The worker adds to this."""
        self._look_at = dict.fromkeys((settings.urgent_topic, settings.deferred_topic, cancellations_topic), 0.0)
        self._worker = uuid.uuid4().hex
        self._told: set[str] = set()
        self._told_at = self._tried_at = float("-inf")
        self._closed = threading.Event()
        with ExitStack() as stack:
            self._admin = stack.enter_context(admin_client(settings, "look for optional topics"))
            self._look()  # before the first job starts, which may be cancelled or have urgent ones before it
            connection = stack.pop_all()
        threading.Thread(target=self._run, args=(connection,), name="optional-topics", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self, connection: ExitStack) -> None:
        steps: tuple[Callable[[], None], ...] = (self._create_deferred, self._look, self._tell)
        while not self._closed.wait(0.5):
            for step in steps:
                try:
                    step()
                except Exception as error:
                    log.debug("an optional topic could not be used", error=str(error))
        connection.close()

    def _look(self) -> None:
        now = time.monotonic()
        if not (due := [name for name, at in self._look_at.items() if at <= now]):
            return
        self._look_at |= dict.fromkeys(due, now + _MISSING_SECONDS)
        for name in due:
            others = {known: topic for known, topic in self.readable.items() if known != name}
            try:
                with broker_errors(f"describe the topic {name}"):
                    topic = describe(self._admin, name)
            except ConfigError as error:
                self.readable = others
                if isinstance(error, MissingTopic):
                    continue
            else:
                self.readable = {**others, name: topic} if topic.allows("read") else others
            self._look_at[name] = now + _KNOWN_SECONDS

    def _create_deferred(self) -> None:
        name = self._settings.deferred_topic
        if not self.outages or name in self.readable or time.monotonic() - self._tried_at < _KNOWN_SECONDS:
            return
        self._tried_at = time.monotonic()
        try:
            ensure_topics(self._settings, name)
        except ClipmillError as error:
            log.warning("jobs that wait cannot be deferred, and may hold up others", error=str(error))
        self._look_at[name] = 0

    def _tell(self) -> None:
        outages, age = dict([*self.outages.items()][:MOST_OUTAGES]), time.monotonic() - self._told_at
        changed = (self.gaps or {*outages} != self._told) and age > _MISSING_SECONDS
        if not (changed or (outages and age > REPEAT_SECONDS)):
            return
        self._told_at, group, gaps = time.monotonic(), self._settings.group_id, [*self.gaps]
        notices = [Notice(group_id=group, outages=outages), *(Notice(group_id=group, gap=gap) for gap in gaps)]
        with suppress(ConfigError):  # an ACL denies it, and the log has the same news
            ensure_topics(self._settings, notices_topic(self._settings))
            with Publisher(self._settings) as publisher:
                publisher.publish([notice.message(self._settings, self._worker) for notice in notices])
        self._told = {*outages}
        for _ in gaps:
            self.gaps.popleft()
