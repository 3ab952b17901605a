"""What stands on the optional topics opens as it was written."""

import json
from pathlib import Path

import pytest

from clipmill.kafka.cancellations import cancellations_in
from clipmill.kafka.client.records import Record
from clipmill.kafka.client.topics import Topic
from clipmill.kafka.consumer.deferral import DeferralCause, deferral
from clipmill.kafka.outages import Notice
from clipmill.kafka.recipes import PublishedRecipes, recipe_message
from clipmill.recipes import load_recipe
from clipmill.recipes.load import BUILT_IN
from clipmill.schema.result import SplitResult
from clipmill.settings.kafka import KafkaSettings

SAMPLES = Path(__file__).parents[1] / "samples"


def record(topic="clipmill.jobs", offset=0, key=None, value=b"{}", **headers):
    return Record(topic, 0, offset, 0, key, value, [(f"clipmill.{k}", v.encode()) for k, v in headers.items()])


def test_a_published_recipe_counts_only_under_its_own_hash():
    published, value = PublishedRecipes(), (SAMPLES / "published-recipe-v1.json").read_bytes()
    published.add(record(key=b"755019160b526ad7", value=value))
    published.add(record(key=b"755019160b526ad7", value=value.replace(b"a title", b"a rhyme")))
    assert published.find("titles") is published.find("755019160b526ad7")
    assert published.find("titles").tasks["title"].prompt == "Give it a title."


def test_a_record_that_breaks_the_checks_of_a_schema_is_only_unreadable():
    task = {"prompt": "Count.", "schema": {"type": "string", "pattern": "a{99999999999}"}}
    published = PublishedRecipes()
    published.add(record(key=b"odd", value=json.dumps({"recipe": {"name": "r", "tasks": {"a": task}}}).encode()))
    assert (published.find("r"), [*published.unreadable]) == (None, ["odd"])


@pytest.mark.parametrize("name", [*BUILT_IN, str(SAMPLES / "recipe-v1.yaml")])
def test_a_recipe_keeps_its_hash_when_it_is_published(name):
    published, recipe = PublishedRecipes(), load_recipe(name)
    message = recipe_message(KafkaSettings(), recipe)
    published.add(record(key=message.key, value=message.value))
    assert published.find(recipe.hash).name == recipe.name


def test_a_cancellation_covers_what_was_there_also_when_deferred_or_split_later():
    records = [record(value=(SAMPLES / "cancellation-v1.json").read_bytes()), record()]
    assert not [*cancellations_in(records, "the id of a topic that was made anew")]
    [(name, cancellation)] = cancellations_in(records, "jobs-id")
    assert name == "mistake"
    assert [cancellation.covers(record(offset=offset)) for offset in (40, 41)] == [True, False]
    assert cancellation.covers(record("clipmill.jobs.deferred.clipmill", 99, deferred_from="clipmill.jobs:0:40"))
    assert cancellation.covers(record(offset=99, video="clipmill.jobs.videos:0:2"))


def test_a_job_deferred_twice_keeps_its_first_place_and_its_names():
    topic, first = Topic("clipmill.jobs.deferred.clipmill", 1, {}, None), record(offset=7, submission="s", replays="1")
    job = first
    for offset in range(2):
        [copy] = deferral(job, DeferralCause("s3://clips", 1700000000.5), topic, lambda _: True).jobs
        job = Record(copy.topic, copy.partition, offset, 0, copy.key, copy.value, copy.headers)
    assert dict(job.headers) == {
        **dict(first.headers),
        "clipmill.deferred_from": b"clipmill.jobs:0:7",
        "clipmill.waiting_for": b"s3://clips",
        "clipmill.waiting_since": b"1700000000",
    }
    assert deferral(first, DeferralCause("s3://clips", 0), topic, lambda _: False) is None


@pytest.mark.parametrize(("kind", "sample"), [(Notice, "notice-v1.json"), (SplitResult, "split-result-v1.json")])
def test_a_sample_is_written_back_as_it_was(kind, sample):
    text = (SAMPLES / sample).read_text().strip()
    assert kind.model_validate_json(text).model_dump_json() == text


def test_one_prefix_names_the_group_and_every_topic_but_those_that_are_set():
    settings = KafkaSettings(prefix="trial", dead_letters_topic="ours")
    names = (settings.group_id, settings.urgent_topic, settings.results_topic, settings.dead_letters_topic)
    assert names == ("trial", "trial.jobs.urgent", "trial.results", "ours")
    assert settings.deferred_topic != KafkaSettings(prefix="trial", group_id="second pass").deferred_topic


def test_a_checkpoint_opens_and_replaces_the_last_one_of_its_partition():
    notice = Notice.model_validate_json((SAMPLES / "checkpoint-v1.json").read_bytes())
    assert (notice.checkpoint.offset, notice.checkpoint.metadata) == (41, "clipmill/1 41 97 0a3a")
    assert notice.message(KafkaSettings(), "any worker").key == b"clipmill:clipmill.jobs:3"
