"""The dead letters, as `status` counts them."""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from clipmill.errors import Code
from clipmill.kafka import DeadLetter, topic_offsets
from clipmill.kafka.client.batches import Batch, batch_reader
from clipmill.kafka.client.records import RESERVED_PREFIX, SUBMISSION_HEADER
from clipmill.kafka.counts import SAMPLE_OFFSETS
from clipmill.kafka.dlq.states import LetterState, marked_offsets, read_markers, read_states
from clipmill.settings.kafka import KafkaSettings

_MANY = 50
_ALIKE = (f"{RESERVED_PREFIX}error.code", f"{RESERVED_PREFIX}source.topic", SUBMISSION_HEADER)

Place = tuple[str, int, int]
"""A job's topic, partition and offset."""


class Letters(NamedTuple):
    """One letter, or a batch of cancelled jobs of which this is the first."""

    code: str
    state: LetterState
    timestamp_ms: int
    jobs: int


def read_letters(settings: KafkaSettings) -> dict[Place, Letters]:
    """The last letter of each job. Later results close letters only while both are few, since that reads results."""
    marked = read_markers(settings)
    found: dict[Place, Letters] = {}
    still_open: dict[Place, DeadLetter] = {}
    for letter, jobs in _letters(settings):
        if source := letter.source:
            place, code = (source.topic, source.partition, source.offset), letter.failure.error.code
            found[place] = Letters(code, marked(letter), letter.record.timestamp_ms, jobs)
            still_open.pop(place, None)
            if found[place].state is LetterState.OPEN and code != Code.CANCELLED and len(still_open) < SAMPLE_OFFSETS:
                still_open[place] = letter
    if still_open:
        state = read_states(settings, still_open.values(), most_results=SAMPLE_OFFSETS)
        for place, letter in still_open.items():
            if state(letter) is LetterState.LABELLED:
                found[place] = found[place]._replace(state=LetterState.LABELLED)
    return found


def count_open(settings: KafkaSettings) -> tuple[int, bool]:
    """The jobs with an open letter, and whether that is exact or only a bound. It reads no large topic."""

    def size(topic: str) -> int:
        return sum(map(len, topic_offsets(settings, topic).values()))

    if not (letters := size(settings.dead_letters_topic)) or letters > SAMPLE_OFFSETS:
        return letters, not letters
    jobs = sum(each.jobs for each in read_letters(settings).values() if each.state is LetterState.OPEN)
    return jobs, size(settings.results_topic) <= SAMPLE_OFFSETS


def _letters(settings: KafkaSettings) -> Iterator[tuple[DeadLetter, int]]:
    """One `cancel` can leave millions of letters, so those are counted by the batch."""
    topic, marked = settings.dead_letters_topic, cache(partial(marked_offsets, settings))
    offsets = topic_offsets(settings, topic)
    with batch_reader(settings, topic) as reader:
        for number, held in offsets.items():
            for batch in reader.read(number, held):
                if _many_cancelled(batch) and marked()[number].isdisjoint(batch.offsets):
                    yield DeadLetter.of(batch.first), len(batch.offsets)
                else:
                    yield from ((DeadLetter.of(record), 1) for record in batch.records())


def _many_cancelled(batch: Batch) -> bool:
    many = batch.whole and len(batch.offsets) >= _MANY
    return many and batch.first.header(_ALIKE[0]) == Code.CANCELLED and all(map(batch.agrees_on, _ALIKE))
