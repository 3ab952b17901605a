"""Time and memory of submit, status, reconcile and export: `python -m benchmarks.campaign 100000 1000000`.

Each command runs as a process of its own against a real broker on the same machine. No worker runs: the results are
written straight to their topic, at the size of the default recipe's, and one job in a hundred is left without one.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq
from confluent_kafka import TopicPartition

from clipmill import Job
from clipmill.kafka import topic_offsets
from devtools.broker import Broker
from tests.support.topics import Topics

_CLIPS_A_VIDEO = 20
_MISSING_EVERY = 100
_REPEATED_EVERY = 50
_PARTITIONS = 16


def clip(number):
    start = number % _CLIPS_A_VIDEO * 300
    return f"s3://clips/batch-07/video-{number // _CLIPS_A_VIDEO:09}.mp4", start, start + 299


def write_manifest(path, count):
    with path.open("w") as file:
        file.write("url,start_frame,end_frame,shard\n")
        file.writelines("{},{},{},{:03}\n".format(*clip(number), number % 997) for number in range(count))


def publish_results(topics, count):
    """Returns how many jobs got one. Some get two, so that the export has something to choose."""
    dice = random.Random(0)
    words = ["".join(dice.choices("etaoinshrdlucmfw", k=dice.randint(2, 8))) for _ in range(5000)]
    text = " ".join(dice.choices(words, k=200_000))
    producer = topics.producer(**{"linger.ms": 50})
    for number in itertools.chain(range(count), range(1, count, _REPEATED_EVERY)):
        if number % _MISSING_EVERY == 0:
            continue
        url, start, end = clip(number)
        job_id = Job(url=url, start_frame=start, end_frame=end).id
        at = dice.randrange(len(text) - 1000)
        result = {
            "schema_version": 1,
            "job_id": job_id,
            "url": url,
            "start_frame": start,
            "end_frame": end,
            "metadata": {"shard": f"{number % 997:03}"},
            "caption": text[at : at + 800],
            "tag": {"primary_category": "robot", "sub_tags": {"scenes": text[at : at + 20], "actions": "lifts a cup"}},
            "details": {
                "frames": {
                    "indices": [*range(start + 7, end, 15)],
                    "seconds": [round(0.233 + step / 2, 3) for step in range(20)],
                    "width": 960,
                    "height": 544,
                },
                "flags": [],
                "confidence": {"tag": round(dice.random(), 4)},
                "usage": {"prompt_tokens": 10900, "cached_tokens": 5200, "completion_tokens": 230, "requests": 2},
                "timings": dict.fromkeys(("queue", "fetch", "decode", "render", "engine", "total"), 1.234),
                "model": {"name": "Qwen/Qwen3-VL-235B-A22B-Instruct-FP8", "revision": "0" * 40},
                "recipe": {"name": "default", "hash": "0" * 16},
                "source": {"topic": topics.settings.jobs_topic, "partition": 0, "offset": number},
                "windows": [],
            },
        }
        while len(producer) > 20_000:
            producer.poll(0.05)
        producer.produce(topics.settings.results_topic, json.dumps(result, separators=(",", ":")), job_id)
    assert producer.flush(300) == 0
    return count - len(range(0, count, _MISSING_EVERY))


def commit_all(topics):
    """As workers would have, so that `reconcile` finds nothing pending."""
    settings = topics.settings
    ends = topic_offsets(settings, settings.jobs_topic)
    consumer = topics.consumer(**{"group.id": settings.group_id})
    places = [TopicPartition(settings.jobs_topic, number, held.stop) for number, held in ends.items()]
    consumer.commit(offsets=places, asynchronous=False)
    consumer.close()


def measure(topics, count, *arguments):
    """Print one row of the table, and return the command's output."""
    started = time.monotonic()
    command = [sys.executable, "-m", "clipmill", *map(str, arguments)]
    with subprocess.Popen(command, env={**os.environ, **topics.environment}, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    seconds, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    print(f"| {arguments[0]} | {count:,} | {seconds:.1f} | {cpu:.1f} | {usage.ru_maxrss / 1024:.0f} |", flush=True)
    return output


def run(address, count, folder):
    manifest, missing, labels = folder / "clips.csv", folder / "missing.jsonl", folder / "labels.parquet"
    write_manifest(manifest, count)
    with Topics(address, _PARTITIONS) as topics:
        measure(topics, count, "submit", manifest)
        labelled = publish_results(topics, count)
        assert json.loads(measure(topics, count, "status", "--json"))["pending"] == count
        commit_all(topics)
        account = json.loads(measure(topics, count, "reconcile", manifest, "--json", "--missing", missing))
        assert (account["labelled"], account["outstanding"]) == (labelled, count - labelled), account
        assert len(missing.read_text().splitlines()) == count - labelled
        measure(topics, count, "export", labels)
        assert pq.read_metadata(labels).num_rows == labelled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="+", help="numbers of jobs")
    counts = parser.parse_args().counts
    print("| Command | Jobs | Seconds | CPU seconds | Peak memory, MiB |\n| --- | --- | --- | --- | --- |")
    with Broker() as broker, tempfile.TemporaryDirectory() as folder:
        for count in counts:
            run(broker.address, count, Path(folder))


if __name__ == "__main__":
    main()
