"""A verified clip of three hours gets its result, whatever the topic takes."""

import json
import random

import pytest

from clipmill.kafka.client.records import Record
from clipmill.kafka.consumer.outcomes import encode
from clipmill.schema.result import Result
from clipmill.settings.kafka import KafkaSettings
from tests.support.schemas import published
from tests.support.scripted import CAPTION, TAG

WINDOWS, SENTENCES = 180, 24


@pytest.fixture(scope="module")
def result():
    draw = random.Random(0)
    answers = {"caption": " ".join([CAPTION] * SENTENCES), "tag": TAG}
    windows = [
        {"start_frame": 1800 * n, "end_frame": 1800 * n + 1799, "start_seconds": 60 * n, "end_seconds": 60 * n + 60}
        for n in range(WINDOWS)
    ]
    claims = [
        {"text": CAPTION, "support": round(draw.random() ** 0.2, 4), "window": n // SENTENCES}
        for n in range(WINDOWS * SENTENCES)
    ]
    indices = range(7, 1800 * WINDOWS, 15)
    details = {
        "frames": {"indices": [*indices], "seconds": [round(n / 30, 3) for n in indices], "width": 64, "height": 32},
        "model": {"name": "m", "revision": None},
        "recipe": {"name": "verified", "hash": "0"},
        "windows": [window | {"answers": answers} for window in windows],
        "claims": {"caption": claims},
    }
    return Result(job_id="long", url="a.mp4", start_frame=0, end_frame=1800 * WINDOWS - 1, details=details, **answers)


def sent(result, limit):
    record = Record("jobs", 0, 0, 0, None, b'{"url": "a.mp4"}', [])
    [message] = encode(record, result, KafkaSettings(), lambda message: message.size <= limit).messages
    assert (message.topic, message.size <= limit) == (KafkaSettings().results_topic, True)
    return Result.model_validate_json(message.value)


def weak(result):
    return [claim for claim in result.details.claims["caption"] if claim.support < 0.5]


def test_what_fits_is_sent_whole(result):
    assert sent(result, 4 << 20) == result


def test_kafkas_default_limit_keeps_every_answer_and_every_doubtful_claim(result):
    whole, short = result.details, sent(result, 1 << 20)
    assert (short.answers, short.details.windows, weak(short)) == (result.answers, whole.windows, weak(result))
    assert (short.details.flags, whole.flags) == (["abridged"], [])
    assert short.details.omitted == {
        "frames": len(whole.frames.indices) - 2 * WINDOWS,
        "claims": WINDOWS * SENTENCES - len(short.details.claims["caption"]),
    }
    assert len(short.details.claims["caption"]) > WINDOWS * SENTENCES / 2
    published("result").validate(json.loads(short.to_json()))


def test_a_small_limit_still_keeps_the_answers_and_the_weakest_claim(result):
    short = sent(result, 30_000)
    assert (short.answers, short.details.omitted["window_answers"]) == (result.answers, 2 * WINDOWS)
    assert min(claim.support for claim in weak(short)) == min(claim.support for claim in weak(result))
