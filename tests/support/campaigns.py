"""Manifests, outcomes and commands for the tests of a campaign."""

import json
import logging
import time

import structlog
from confluent_kafka import TopicPartition
from typer.testing import CliRunner

from clipmill.cli import app
from clipmill.kafka import Publisher
from clipmill.labels.sources import OutcomeTable, outcome_of
from clipmill.manifests import ReadingOptions, open_manifest
from clipmill.schema.job import Job
from clipmill.scratch import scratch_space
from clipmill.settings import Settings


class Reading:
    """All that a manifest gives: jobs as dicts, errors by line, and notes."""

    def __init__(self, source, **options):
        self.notes = []
        with open_manifest(str(source), ReadingOptions(**options), self.notes.append) as manifest:
            rows = list(manifest)
        self.jobs = [row.job.model_dump(exclude_defaults=True) for row in rows if isinstance(row.job, Job)]
        self.errors = {row.number: row.job.message for row in rows if not isinstance(row.job, Job)}
        self.told = "\n".join(self.notes)


def clipmill(topics, *arguments, stdin=None, **kafka):
    """Run a command in this process, which saves a second each time. A ClipmillError comes through."""
    variables = topics.environment if topics else {}
    variables |= {f"CLIPMILL_KAFKA__{name.upper()}": value for name, value in kafka.items()}
    handlers, level = logging.root.handlers[:], logging.root.level
    try:
        return CliRunner().invoke(app, [*map(str, arguments)], input=stdin, env=variables, catch_exceptions=False)
    finally:
        # The command has pointed the logs at a stream that is now closed.
        logging.basicConfig(handlers=handlers, level=level, force=True)
        structlog.reset_defaults()


def read_outcomes(source, stores=None, **settings):
    """Every outcome of a source, current or not, in its order. Without a source, those on the topics."""
    with scratch_space() as scratch:
        settings = Settings(**settings, **({"sources": stores} if stores else {}))
        (table := OutcomeTable(scratch, "outcomes")).load(source, settings, dead_letters=True, partial=False)
        whole = table.vectors.put_back("outcomes")
        return [outcome_of(doc) for (doc,) in scratch.query(f"SELECT doc FROM {whole} ORDER BY position")]


def write_jobs(path, jobs):
    path.write_text("".join(json.dumps(job) + "\n" for job in jobs))
    return path


def numbered_jobs(stop, start=0):
    return [{"url": f"s3://clips/{number}.mp4", "job_id": str(number)} for number in range(start, stop)]


def jobs_on(topics):
    return [json.loads(message.value()) for message in topics.read_all(topics.settings.jobs_topic)]


def result(job_id, category="robot", *, confidence=0.9, flags=(), recipe="aaaa", model="qwen", **fields):
    return {
        "schema_version": 1,
        "job_id": job_id,
        "url": f"s3://clips/{job_id}.mp4",
        "start_frame": 0,
        "end_frame": 299,
        "metadata": None,
        "caption": "A robot arm lifts a cup.",
        "tag": {"primary_category": category, "sub_tags": {"scenes": "kitchen"}},
        "details": {
            "frames": {"indices": [7, 22], "seconds": [0.23, 0.73], "width": 960, "height": 544},
            "flags": list(flags),
            "confidence": {} if confidence is None else {"tag": confidence},
            "model": {"name": model, "revision": None},
            "recipe": {"name": "default", "hash": recipe},
        },
        **fields,
    }


def publish_results(topics, *results, abort=False):
    """In one transaction, a millisecond apart."""
    producer = topics.producer(**{"transactional.id": topics.settings.group_id})
    producer.init_transactions(60)
    producer.begin_transaction()
    for fields in results:
        time.sleep(0.001)
        producer.produce(topics.settings.results_topic, json.dumps(fields), fields.get("job_id"))
    producer.flush(60)
    producer.abort_transaction(60) if abort else producer.commit_transaction(60)


def publish(settings, messages):
    with Publisher(settings) as publisher:
        publisher.publish(messages)


def commit(topics, offsets):
    """Say that the workers have finished partition 0 of each topic up to its offset."""
    consumer = topics.consumer(**{"group.id": topics.settings.group_id})
    consumer.commit(offsets=[TopicPartition(topic, 0, offset) for topic, offset in offsets.items()], asynchronous=False)
    consumer.close()
