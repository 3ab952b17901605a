"""Any record gets an outcome."""

import json
import os
from collections import Counter

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from kafka import KafkaProducer

from tests.support.topics import headers_of

MIB = 1 << 20


def set_limit(topics, topic, limit):
    entry = ConfigEntry("max.message.bytes", str(limit), incremental_operation=AlterConfigOpType.SET)
    for change in topics.admin.incremental_alter_configs(
        [ConfigResource("topic", topic, incremental_configs=[entry])]
    ).values():
        change.result()


def submit_with_a_header_name_that_is_not_utf8(topics, *values):
    """No client does that of its own accord."""

    class Name(str):
        def encode(self, *_):
            return b"\xff\xfe"

    with KafkaProducer(bootstrap_servers=topics.settings.bootstrap_servers, linger_ms=1000) as producer:
        receipts = [producer.send(topics.settings.jobs_topic, v, headers=[(Name(), b"v")], partition=1) for v in values]
        producer.flush()
    return [(1, receipt.get().offset) for receipt in receipts]


def letters_by_place(topics):
    return {
        (int(h["clipmill.source.partition"]), int(h["clipmill.source.offset"])): (letter, h)
        for letter in topics.dead_letters()
        for h in [headers_of(letter)]
    }


def test_odd_records_become_true_dead_letters_and_good_ones_pass_in_any_wrapping(topics, workers):
    odd_headers = [("null", None), ("", b""), ("twice", b"1"), ("twice", b"\xff"), ("clipmill.replays", b"x")]
    values = [b"not json", b"\xff\xfe\x00", b"", b"[]", b'{"url":' + b"[" * 100_000, b'{"url": "\\ud800"}', None]
    copied = topics.submit(*values, key=b"\xffkey", headers=[("trace", b"\x00\xff")])
    [misspelt] = topics.submit(workers.job("mine", start_fram=3))
    uncopied = topics.submit(None) + topics.submit(b"{", headers=odd_headers)
    bad, *good = submit_with_a_header_name_that_is_not_utf8(topics, b"{", json.dumps(workers.job("odd-name")).encode())
    uncopied.append(bad)
    good += topics.submit(workers.job("odd-headers"), headers=odd_headers)
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        producer = topics.producer(**{"compression.type": codec, "linger.ms": 50, "batch.size": 4 * MIB})
        padded = [workers.job(f"{codec}-{n}", metadata={"padding": "x" * (MIB // 2)}) for n in range(3)]
        good += topics.submit(*padded, producer=producer, partition=0)
    workers.start()

    assert topics.settle() == Counter([*copied, misspelt, *uncopied, *good])
    letters = letters_by_place(topics)
    assert set(letters) == {*copied, misspelt, *uncopied}
    assert {headers["clipmill.error.code"] for _, headers in letters.values()} == {"invalid_job"}
    assert {place for place, (_, headers) in letters.items() if "clipmill.incomplete" in headers} == set(uncopied)
    assert letters[misspelt][1]["clipmill.job_id"] == "mine"
    for place, value in zip(copied, values, strict=True):
        letter, headers = letters[place]
        assert (letter.key(), letter.value(), letter.headers()[0]) == (b"\xffkey", value, ("trace", b"\x00\xff"))
        assert headers["clipmill.job_id"] == "{}:{}:{}".format(topics.settings.jobs_topic, *place)


def test_what_is_too_large_to_publish_is_dead_lettered_by_reference_and_can_be_replayed(topics, workers):
    set_limit(topics, topics.settings.jobs_topic, 4 * MIB)
    huge = workers.job("huge", metadata={"padding": os.urandom(MIB).hex()})
    sent = topics.submit(huge, b"x" * (MIB - 100), workers.job("small"), partition=0)
    worker = workers.start()

    assert topics.settle() == Counter(sent)
    assert not worker.events("a commit failed")
    letters = letters_by_place(topics)
    diagnoses = [(letters[p][1]["clipmill.error.code"], letters[p][1]["clipmill.incomplete"]) for p in sent[:2]]
    assert diagnoses == [("result_too_large", "true"), ("invalid_job", "true")]
    assert set(json.loads(letters[sent[0]][1]["clipmill.partial_answers"])) == {"caption", "tag"}

    set_limit(topics, topics.settings.results_topic, 4 * MIB)
    assert workers.clipmill("dlq", "replay", "--job-id", "huge").stdout.startswith("Replayed 1 ")
    topics.settle()
    assert topics.results()[-1]["metadata"] == huge["metadata"]


def test_a_size_limit_that_is_lowered_under_a_running_worker_blocks_nothing(topics, workers):
    worker = workers.start()
    worker.wait_for_event("partition adopted")
    set_limit(topics, topics.settings.results_topic, 20_000)
    large = [workers.job(f"large-{n}", metadata={"padding": "x" * (50_000 + 1000 * n)}) for n in range(5)]
    sent = topics.submit(*large, *workers.jobs(60))

    assert topics.settle() == Counter(sent)
    assert {headers_of(letter)["clipmill.job_id"] for letter in topics.dead_letters()} == {j["job_id"] for j in large}
