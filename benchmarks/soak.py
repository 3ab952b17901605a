"""Run jobs across three real workers and a real broker through random faults, and count with confluent-kafka.

    python -m benchmarks.soak [--jobs 20000] [--faults 60] [--seed 1]

The decoders are real and the engine is scripted. One worker is never ended, so that its memory can be followed.
Exits 1 if a job is lost, doubled or wrongly dead-lettered, or a worker ends by itself.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from devtools.broker import Broker
from tests.support.topics import Topics, headers_of
from tests.support.workers import Workers

_SESSION_SECONDS = 6


class Soak:
    def __init__(self, broker, topics, workers, seed):
        self.broker, self.topics, self.workers = broker, topics, workers
        self.random = random.Random(seed)
        workers.settings |= {"kafka__session_timeout_ms": _SESSION_SECONDS * 1000, "worker__drain_seconds": 1}
        self.crew = [workers.start() for _ in range(3)]
        self.expected = {}  # The error code that each record deserves, or None.

    def submit(self, count):
        jobs = [self._job(len(self.expected) + number) for number in range(count)]
        places = self.topics.submit(*(job for job, _ in jobs))
        self.expected.update(zip(places, (code for _, code in jobs), strict=True))

    def _job(self, number):
        draw = self.random.random()
        if draw < 0.005:
            return b"{not json", "invalid_job"
        if draw < 0.01:
            return self.workers.job(f"late-{number}", start_frame=9000), "range_outside_video"
        seconds = 5 if draw < 0.012 else round(self.random.uniform(0, 0.8), 2)
        return self.workers.job(f"sleep-{seconds}-{number}"), None

    def _replace(self, end):
        seat = self.random.choice([1, 2])
        assert self.crew[seat].poll() is None, f"a worker ended by itself; see {self.crew[seat].log_path}"
        end(self.crew[seat])
        self.crew[seat].exit_status()
        time.sleep(self.random.uniform(0, 2))
        self.crew[seat] = self.workers.start()

    def _freeze(self, seconds):
        worker = self.random.choice(self.crew)
        worker.suspend()
        time.sleep(seconds)
        worker.resume()

    def kill_worker(self):
        self._replace(psutil.Process.kill)

    def terminate_worker(self):
        self._replace(psutil.Process.terminate)

    def freeze_past_session(self):
        self._freeze(_SESSION_SECONDS + self.random.uniform(1, 12))

    def freeze_near_session(self):
        self._freeze(_SESSION_SECONDS + self.random.uniform(-3, 1))

    def kill_decoder(self):
        for child in self.random.choice(self.crew).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def engine_outage(self):
        self.workers.flag("engine-away")
        time.sleep(self.random.uniform(1, 4))
        self.workers.flag("engine-away", False)

    def store_outage(self):
        root = self.workers.video.parent
        away = root.rename(root.with_name("unmounted"))
        time.sleep(self.random.uniform(1, 4))
        away.rename(root)

    def add_partition(self):
        self.topics.add_partitions(self.topics.partitions + 1)

    def _restart_broker(self, kill):
        # A worker that finds no broker before it loads its model exits, and rightly so.
        for worker in self.crew:
            worker.wait_for_event("the worker is running")
        self.broker.stop(kill=kill)
        self.broker.start()

    def restart_broker(self):
        self._restart_broker(kill=False)

    def kill_broker(self):
        self._restart_broker(kill=True)

    def faults(self, count):
        deck = [self.kill_worker] * 7 + [self.terminate_worker, self.freeze_past_session] * 3
        deck += [self.freeze_near_session, self.kill_decoder, self.engine_outage, self.store_outage]
        deck += [self.add_partition, self.restart_broker, self.kill_broker]
        dealt = []
        while len(dealt) < count:
            dealt += self.random.sample(deck, len(deck))
        return dealt[:count]

    def run(self, jobs, fault_count):
        faults, samples, began = self.faults(fault_count), [], time.monotonic()
        for worker in self.crew:
            worker.wait_for_event("partition adopted")
        for number, fault in enumerate(faults, 1):
            done_before = len(self.expected)
            self.submit(jobs * number // fault_count - done_before)
            # Strike when the work is flowing again, so that there is something to lose.
            self.topics.wait_for_outcomes(done_before + 1, seconds=300)
            time.sleep(self.random.uniform(0, 0.5))
            unfinished = len(self.expected) - self.topics.outcomes().total()
            print(f"{time.monotonic() - began:4.0f} s: {fault.__name__}, {unfinished} jobs unfinished", file=sys.stderr)
            fault()
            samples.append((round(self.crew[0].memory_info().rss / 2**20), self.crew[0].num_fds()))
        outcomes = self.topics.settle(seconds=600)
        quarters = [samples[len(samples) * n // 4 - 1] for n in (1, 2, 3, 4)] if len(samples) >= 4 else samples
        return {
            "jobs": len(self.expected),
            "seconds": round(time.monotonic() - began),
            "faults": Counter(fault.__name__ for fault in faults),
            "results": len(self.topics.results()),
            "dead_letters": len(self.topics.dead_letters()),
            "engine_runs_repeated": sum(n - 1 for job, n in self.workers.runs().items() if job.startswith("sleep")),
            "failed_commits": sum(len(worker.events("a commit failed")) for worker in self.workers.started),
            "worker_mib_by_quarter": [mib for mib, _ in quarters],
            "worker_open_files_by_quarter": [files for _, files in quarters],
            "mistakes": self._mistakes(outcomes),
        }

    def _mistakes(self, outcomes):
        codes = {
            (int(h["clipmill.source.partition"]), int(h["clipmill.source.offset"])): h["clipmill.error.code"]
            for h in map(headers_of, self.topics.dead_letters())
        }
        return {
            "lost": len(self.expected.keys() - outcomes.keys()),
            "doubled": (outcomes - Counter(self.expected.keys())).total(),
            "wrongly_dead_lettered": sum(code != self.expected.get(place) for place, code in codes.items()),
            "workers_that_ended_by_themselves": sum(worker.poll() is not None for worker in self.crew),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--faults", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="clipmill-soak-"))
    print(f"The workers' logs are in {folder}", file=sys.stderr)
    with Broker() as broker, Topics(broker.address, partitions=6) as topics, Workers(topics, folder) as workers:
        report = Soak(broker, topics, workers, options.seed).run(options.jobs, options.faults)
    print(json.dumps(report, indent=2))
    sys.exit(any(report["mistakes"].values()))


if __name__ == "__main__":
    main()
