"""What the worker itself costs: tiny clips through real Kafka and real decoders, with an engine that answers at once.

    python -m benchmarks.worker [--jobs 2000 20000] [--backlog 500000] [--cancel 40000]

Each run has a fresh worker. The last one stops early, and shows the memory of a worker that faces a long backlog.
The broker and the counting client run on the same cores.
"""

import argparse
import os
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

from clipmill.kafka.cancellations import cancel_submission
from clipmill.kafka.client.topics import ensure_topics
from devtools.broker import Broker
from tests.support.topics import Topics, wait_for
from tests.support.workers import Workers

_FILES = 200
_PARTITIONS = 8


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure(broker, submitted, awaited):
    with (
        tempfile.TemporaryDirectory() as folder,
        Topics(broker.address, _PARTITIONS) as topics,
        Workers(topics, Path(folder)) as workers,
    ):
        # More files than a micro-batch has jobs, so that clips seldom share an open.
        files = [str(shutil.copy(workers.video, workers.video.with_name(f"{n}.mp4"))) for n in range(_FILES)]
        sent = []
        for first in range(0, submitted, 50_000):
            numbers = range(first, min(submitted, first + 50_000))
            sent += topics.submit(*({"url": files[n % _FILES], "job_id": f"job-{n}"} for n in numbers))
        del workers.settings["decode__processes"]
        worker = workers.start()
        worker.wait_for_event("partition adopted")
        began, peak = time.monotonic(), 0
        cpu_before = cpu_seconds([worker]), cpu_seconds(worker.children(recursive=True))

        def done():
            nonlocal peak
            peak = max(peak, worker.memory_info().rss)
            return len(topics.results()) >= awaited

        wait_for(done, seconds=3600)
        seconds, count = time.monotonic() - began, len(topics.results())
        own = cpu_seconds([worker]) - cpu_before[0]
        decoders = cpu_seconds(worker.children(recursive=True)) - cpu_before[1]
        assert topics.outcomes() <= Counter(sent)
    return submitted, count, count / seconds, 1000 * own / count, 1000 * decoders / count, peak / 2**20


def cancel_rate(broker, jobs):
    """Letters a second, from the `cancel` to the last one, for a worker that is busy with the submission."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Topics(broker.address, _PARTITIONS) as topics,
        Workers(topics, Path(folder)) as workers,
    ):
        ensure_topics(topics.settings, topics.settings.cancellations_topic)
        topics.submit(*workers.jobs(jobs), headers={"clipmill.submission": "mistake"})
        workers.start().wait_for_event("result")
        began = time.monotonic()
        cancel_submission(topics.settings, "mistake")
        topics.wait_for_outcomes(jobs, seconds=3600)
        return len(topics.dead_letters()) / (time.monotonic() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, nargs="+", default=[2000, 20_000])
    parser.add_argument("--backlog", type=int, default=500_000, help="0 leaves that run out")
    parser.add_argument("--cancel", type=int, default=40_000, help="How many jobs to cancel; 0 leaves that run out")
    options = parser.parse_args()
    runs = [(jobs, jobs) for jobs in options.jobs] + [(options.backlog, options.jobs[0])] * bool(options.backlog)
    print(f"{os.cpu_count()} cores\n")
    print("| Backlog | Done | Jobs a second | Worker CPU ms a job | Decoder CPU ms a job | Worker peak MiB |")
    print("| ---: " * 6 + "|")
    with Broker() as broker:
        for submitted, awaited in runs:
            row = measure(broker, submitted, awaited)
            print("| {:,} | {:,} | {:.0f} | {:.2f} | {:.2f} | {:.0f} |".format(*row), flush=True)
        if options.cancel:
            print(f"\nCancelling {options.cancel:,} jobs: {cancel_rate(broker, options.cancel):,.0f} a second")


if __name__ == "__main__":
    main()
