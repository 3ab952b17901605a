import json
from datetime import UTC, datetime

import pytest

from clipmill.errors import Code, JobError, Stage
from clipmill.kafka import DeadLetter, Record
from clipmill.kafka.consumer.outcomes import encode
from clipmill.kafka.dlq.letters import dead_letter
from clipmill.kafka.dlq.states import marker
from clipmill.schema.failure import Failure
from clipmill.schema.result import Result
from clipmill.settings.kafka import KafkaSettings
from devtools.places import ROOT

SAMPLES = ROOT / "tests/samples"
JOB = Record("clipmill.jobs", 3, 41, 0, b"key", b"v" * 5000, [])


def sample_letter():
    sample = json.loads((SAMPLES / "dead-letter-v1.json").read_text())
    headers = [(name, value.encode()) for name, value in sample["headers"].items()]
    key, value = sample["key"].encode(), sample["value"].encode()
    return DeadLetter.of(Record("clipmill.dead-letters", 0, 12, 1772366400000, key, value, headers))


def read_back(message):
    return DeadLetter.of(Record(message.topic, 0, 0, 0, message.key, message.value, message.headers))


def test_the_stored_letter_is_read_and_written_again_as_it_stands():
    letter = sample_letter()
    assert (str(letter.source), letter.replays, letter.incomplete) == ("clipmill.jobs:3:41", 1, False)
    assert (letter.failure.job_id, letter.failure.url) == ("a-0001", "s3://clips/a.mp4")
    assert letter.failure.partial_answers["tag"]["primary_category"] == "unsafe"

    job = Record("clipmill.jobs", 3, 41, 0, letter.record.key, letter.record.value, letter.record.headers)
    assert dead_letter(job, letter.failure, "letters", lambda _: True).headers == letter.record.headers


def test_the_stored_marker_is_what_a_replay_writes():
    written = marker(sample_letter(), "replays", datetime(2026, 3, 2, 9, 30, tzinfo=UTC))
    stored = json.loads((SAMPLES / "replay-marker-v1.json").read_text())
    assert {"key": written.key.decode(), "value": json.loads(written.value)} == stored


def test_a_long_partial_answer_gives_way_to_the_short_ones():
    failure = Failure.of("a", JobError(Code.ANSWER_INVALID, Stage.CHECK, "no"), {"essay": "长" * 9000, "tag": "unsafe"})
    assert read_back(dead_letter(JOB, failure, "letters", lambda _: True)).failure.partial_answers == {"tag": "unsafe"}


@pytest.mark.parametrize(("limit", "incomplete", "message"), [(9000, False, 900), (3000, True, 900), (600, True, 0)])
def test_a_letter_sheds_the_job_and_then_the_details_to_fit(limit, incomplete, message):
    failure = Failure.of("a", JobError(Code.INVALID_JOB, Stage.PARSE, "m" * 900))
    written = dead_letter(JOB, failure, "letters", lambda candidate: candidate.size <= limit)
    letter = read_back(written)

    assert written.size <= limit
    assert (letter.source, letter.incomplete, len(letter.failure.error.message)) == (JOB.source, incomplete, message)


def test_a_result_that_is_not_unicode_becomes_a_dead_letter_and_not_a_crash():
    result = Result(**{**json.loads((SAMPLES / "result-v1.json").read_text()), "caption": "half \ud83d"})
    encoded = encode(JOB, result, KafkaSettings(), lambda _: True)
    assert read_back(encoded.messages[0]).failure.error.code == "internal_error"
