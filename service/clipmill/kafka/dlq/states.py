"""Whether a dead letter is still open. A marker in the replays topic closes it, and so does a later result."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from enum import StrEnum

from clipmill.kafka.client.reader import read_if_present, read_topic
from clipmill.kafka.client.records import RECIPE_HEADER, Message
from clipmill.kafka.client.topics import offsets_since
from clipmill.kafka.dlq.letters import DeadLetter, json_object, named_recipe
from clipmill.progress import counted
from clipmill.settings.kafka import KafkaSettings

_Job = tuple[str, bytes | None, str | None]  # the topic of its result, its id, and the recipe that it names


class LetterState(StrEnum):
    OPEN = "open"
    REPLAYED = "replayed"
    DISMISSED = "dismissed"
    LABELLED = "labelled"
    """The job was submitted again, and has had a result since."""


def marker(letter: DeadLetter, topic: str, now: datetime, state: LetterState = LetterState.REPLAYED) -> Message:
    fields = {"schema_version": 1, "job_id": letter.failure.job_id, f"{state}_at": now.isoformat(timespec="seconds")}
    return Message(topic, _marker_key(letter), json.dumps(fields).encode())


def _marker_key(letter: DeadLetter) -> bytes:
    # The time tells a letter from one at the same offset of an earlier topic of the same name.
    return f"{letter.record.source}:{letter.record.timestamp_ms}".encode()


def marked_offsets(settings: KafkaSettings) -> defaultdict[int, set[int]]:
    """Of the letters that were replayed or dismissed, by partition."""
    marked = defaultdict[int, set[int]](set)
    for marker in read_if_present(settings, settings.replays_topic):
        with suppress(ValueError):
            _, partition, offset, _ = (marker.key or b"").split(b":")
            marked[int(partition)].add(int(offset))
    return marked


def read_markers(settings: KafkaSettings) -> Callable[[DeadLetter], LetterState]:
    """Tells whether a letter had been replayed or dismissed by the time of this call. It looks at no result."""
    states = {
        record.key: LetterState.DISMISSED if "dismissed_at" in json_object(record.value) else LetterState.REPLAYED
        for record in read_if_present(settings, settings.replays_topic)
    }
    return lambda letter: states.get(_marker_key(letter), LetterState.OPEN)


def read_states(
    settings: KafkaSettings, letters: Iterable[DeadLetter], most_results: int | None = None
) -> Callable[[DeadLetter], LetterState]:
    """Tells the whole state of any of these letters.

    That reads the results since the first open letter. If they are over `most_results`, no letter counts as labelled.
    """
    marked = read_markers(settings)
    latest: dict[_Job, int] = {}
    since: dict[str, int] = {}
    for letter in letters:
        if marked(letter) is LetterState.OPEN:
            job, failed_at = _job_of(letter, settings), letter.record.timestamp_ms
            latest[job], since[job[0]] = -1, min(failed_at, since.get(job[0], failed_at))
    for topic, timestamp_ms in since.items():
        offsets = offsets_since(settings, topic, timestamp_ms)
        if most_results is None or sum(map(len, offsets.values())) <= most_results:
            for result in counted(read_topic(settings, topic, offsets), "looking for later results"):
                if (job := (topic, result.key, result.header(RECIPE_HEADER))) in latest:
                    latest[job] = max(latest[job], result.timestamp_ms)

    def state(letter: DeadLetter) -> LetterState:
        if (mark := marked(letter)) is not LetterState.OPEN:
            return mark
        labelled = latest.get(_job_of(letter, settings), -1) > letter.record.timestamp_ms
        return LetterState.LABELLED if labelled else LetterState.OPEN

    return state


def _job_of(letter: DeadLetter, settings: KafkaSettings) -> _Job:
    is_video = letter.source is not None and letter.source.topic.startswith(f"{settings.jobs_topic}.videos")
    topic = (settings.splitter if is_video else settings).results_topic
    return topic, letter.failure.job_id.encode(errors="replace"), named_recipe(letter.record)
