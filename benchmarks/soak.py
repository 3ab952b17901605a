"""Run jobs across three real workers, three brokers and a sink through random faults, and count with confluent-kafka.

    python -m benchmarks.soak [--jobs 20000] [--faults 60] [--seed 1]

Faults strike in random order, each kind once before any repeats. Workers are killed, terminated or frozen. Decoders,
brokers and the sink are killed. The engine, a store, a host, a mount and the scratch disk fail. A partition is added,
a sink's file is deleted, and retention overtakes the sink. About 2% of the jobs are broken on purpose, in eight ways.

The decoders are real. The engine, the store and the web host are scripted. One worker is never ended, and its memory
is drawn in memory.svg. Exits 1 if a job is lost or doubled, a good one is dead, a bad one lacks its right code, a
worker or the sink ends by itself, memory grows, or the sink's folder has a result twice or lacks one in silence.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from confluent_kafka import KafkaException, TopicPartition

from benchmarks.soak_memory import MemoryLog
from benchmarks.soak_sink import SoakSink
from devtools.broker import cluster
from tests.support.topics import Topics, headers_of, wait_for
from tests.support.web import WebServer, refuses
from tests.support.workers import Workers

_SESSION_SECONDS = 6
_EVENTS = ("a commit failed", "an outage began", "the engine is unavailable")  # to show that the faults were felt
# The smallest clip whose frames still leave the decoder as a mapped file, as real ones do.
_RECIPE = "{schema_version: 1, extends: economy, sampling: {min_frames: 2, min_pair_tokens: 25}}"


class Host(WebServer):
    """A web host or a store that has every file but the `missing` and the `broken`, unless it has a `fault`."""

    def __init__(self, video):
        super().__init__()
        self.fault, self.otherwise, self._video = None, self._respond, video
        self._large = video + (300_000).to_bytes(4) + b"free" + bytes(299_992)

    def _respond(self, request):
        self.requests.clear()
        if fault := self.fault:
            fault(request)
        elif "missing" in request.path or "broken" in request.path:
            request.answer(404 if "missing" in request.path else 500)
        elif "large" in request.path:  # has to go to the scratch disk
            request.send_file(self._large, ranges=False)
        else:
            request.send_file(self._video)


class Tally:
    """Each job's outcomes. It keeps no messages, which would be a gigabyte."""

    def __init__(self, topics):
        self.codes, self.doubled = {}, 0  # None stands for a result
        self.offsets = []  # of the results
        self._results = topics.settings.results_topic
        self._reader = topics.consumer()
        self._reader.assign(
            [TopicPartition(name, 0, 0) for name in (self._results, topics.settings.dead_letters_topic)]
        )

    def read(self, quiet_seconds=0):
        """How many jobs have an outcome."""
        while messages := self._reader.consume(1000, timeout=quiet_seconds):
            for message in (message for message in messages if not message.error()):
                if message.topic() == self._results:
                    job_id, code = json.loads(message.value())["job_id"], None
                    self.offsets.append(message.offset())
                else:
                    job_id, code = (headers_of(message)[f"clipmill.{name}"] for name in ("job_id", "error.code"))
                self.doubled += job_id in self.codes
                self.codes[job_id] = code
        return len(self.codes)


class Soak:
    def __init__(self, brokers, topics, workers, web, store, seed):
        self.brokers, self.topics, self.workers, self.web, self.store = brokers, topics, workers, web, store
        self.random = random.Random(seed)
        self.root, self.scratch = workers.video.parent, workers.folder / "scratch"
        self.scratch.mkdir()
        (self.root / "corrupt.mp4").write_bytes(bytes(2000))
        (recipe := workers.folder / "recipe.yaml").write_text(_RECIPE)
        keys = {"access_key_id": "soak", "secret_access_key": "soak"}
        workers.settings |= {
            "recipe": recipe,
            "kafka__session_timeout_ms": _SESSION_SECONDS * 1000,
            "worker__drain_seconds": 1,
            "worker__defer_seconds": 2,
            "sources__stores": {"s3": {"endpoint": store.url, "probe": "clips/probe", **keys}},
            "sources__allowed_networks": ["127.0.0.1/32"],
            "sources__short_file_bytes": 0,
            "sources__max_prefetch_bytes": "32MiB",
        }
        tempfile.tempdir = tempfile.gettempdir()  # only the workers get the scratch folder
        os.environ["TMPDIR"] = str(self.scratch)
        self.crew = [workers.start() for _ in range(3)]
        self.starting = [*self.crew]
        self.expected = {}  # The error code that each job deserves, or None.
        self.due = 0  # how many jobs are to be submitted by the end of the current fault
        self.tally = Tally(topics)
        self.sink = SoakSink(topics, workers)

    def submit(self, count):
        video, web = str(self.workers.video), self.web.url
        kinds = [  # per thousand: the start of its id, its URL, its other fields and its code
            (3, "invalid", video, {"start_frame": -1}, "invalid_job"),
            (3, "late", video, {"start_frame": 9000}, "range_outside_video"),
            (3, "corrupt", f"{self.root}/corrupt.mp4", {}, "video_unreadable"),
            (3, "missing", f"{self.root}/missing-{{}}.mp4", {}, "source_not_found"),
            (3, "missing", "s3://clips/missing-{}.mp4", {}, "source_not_found"),
            (2, "broken", "s3://clips/broken-{}.mp4", {}, "source_unavailable"),
            (1, "outside", "/elsewhere/{}.mp4", {}, "source_forbidden"),
            (2, "error", video, {}, "engine_error"),
            (1, "sleep-3", video, {}, None),
            (9, "large", f"{web}/large-{{}}.mp4", {}, None),
            (50, "web", f"{web}/{{}}.mp4?X-Amz-Signature=hush", {}, None),
            (100, "store", "s3://clips/{}.mp4", {}, None),
            (200, "sleep-0.3", video, {}, None),
            (620, "local", video, {}, None),
        ]
        jobs = []
        for _, name, url, fields, code in self.random.choices(kinds, [kind[0] for kind in kinds], k=count):
            number = len(self.expected)
            jobs.append({"job_id": f"{name}-{number}", "url": url.format(number), **fields})
            self.expected[jobs[-1]["job_id"]] = code
        self.topics.submit(*jobs)

    def _replace(self, end):
        seat = self.random.choice([1, 2])
        assert self.crew[seat].poll() is None, f"a worker ended by itself; see {self.crew[seat].log_path}"
        end(self.crew[seat])
        self.crew[seat].exit_status()
        self.crew[seat] = self.workers.start()
        self.starting.append(self.crew[seat])

    def _wait_until_started(self):
        while self.starting:
            if (worker := self.starting.pop()) in self.crew:
                worker.wait_for_event("the worker is running")

    def _freeze(self, seconds):
        worker = self.random.choice(self.crew)
        worker.suspend()
        time.sleep(seconds)
        worker.resume()

    def _last(self):
        """Let an outage last, with new jobs to meet it."""
        self.submit(self.due - len(self.expected))
        time.sleep(self.random.uniform(2, 5))

    def _flag(self, name):
        self.workers.flag(name)
        self._last()
        self.workers.flag(name, False)

    def _fail(self, host, *faults):
        host.fault = self.random.choice(faults)
        self._last()
        host.fault = None

    @contextmanager
    def _moved_away(self, folder):
        away = folder.rename(folder.with_name("away"))
        yield
        self._last()
        away.rename(folder)

    def _restart_broker(self, kill):
        self._wait_until_started()  # A worker that finds no broker before it loads its model exits, and rightly so.
        self.sink.wait_until_started()
        broker = self.random.choice(self.brokers)
        broker.stop(kill=kill)
        broker.start()

    def kill_worker(self):
        self._replace(psutil.Process.kill)

    def terminate_worker(self):
        self._replace(psutil.Process.terminate)

    def freeze_past_session(self):
        self._freeze(_SESSION_SECONDS + self.random.uniform(1, 6))

    def freeze_near_session(self):
        self._freeze(_SESSION_SECONDS + self.random.uniform(-3, 1))

    def kill_decoder(self):
        self._wait_until_started()
        for child in self.random.choice(self.crew[1:]).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def engine_away(self):
        self._flag("engine-away")

    def engine_fails_requests(self):
        self._flag("engine-failing")

    def store_throttles(self):
        self._fail(self.store, refuses(429), refuses(503, "SlowDown"))

    def store_refuses(self):
        self._fail(self.store, refuses(403, "AccessDenied"), refuses(404, "NoSuchBucket"), refuses(401), refuses(500))

    def host_fails(self):
        self._fail(self.web, refuses(503), refuses(429, headers={"Retry-After": 1}))

    def mount_missing(self):
        with self._moved_away(self.root):
            pass

    def mount_empty(self):
        with self._moved_away(self.root):
            self.root.mkdir()

    def scratch_fails(self):
        with self._moved_away(self.scratch):
            pass

    def add_partition(self):
        self.topics.add_partitions(self.topics.partitions + 1)

    def restart_broker(self):
        self._restart_broker(kill=False)

    def kill_broker(self):
        self._restart_broker(kill=True)

    def kill_sink(self):
        with self.sink.killed():
            pass

    def sink_file_deleted(self):
        self.sink.delete_a_file(self.random)

    def retention_overtakes_sink(self):
        with self.sink.killed():
            self._last()
            self.tally.read()
            self.sink.delete_results(before=self.tally.offsets[-1])

    def faults(self, count):
        """Every kind comes once before any is repeated."""
        kinds = [
            self.kill_worker, self.terminate_worker, self.freeze_past_session, self.freeze_near_session,
            self.kill_decoder, self.engine_away, self.engine_fails_requests, self.store_throttles, self.store_refuses,
            self.host_fails, self.mount_missing, self.mount_empty, self.scratch_fails, self.add_partition,
            self.restart_broker, self.kill_broker, self.kill_sink, self.sink_file_deleted,
            self.retention_overtakes_sink,
        ]  # fmt: skip
        deck = [*kinds, *[self.kill_worker] * 3, self.terminate_worker, self.store_throttles, self.store_refuses]
        dealt = self.random.sample(kinds, len(kinds))
        while len(dealt) < count:
            dealt += self.random.sample(deck, len(deck))
        return dealt[:count]

    def run(self, jobs, fault_count):
        faults, began, memory = self.faults(fault_count), time.monotonic(), MemoryLog(self.crew[0])
        self._wait_until_started()
        try:
            for number, fault in enumerate(faults, 1):
                before, self.due = self.due, jobs * number // fault_count
                self.submit((self.due - before + 1) // 2)
                # Strike when the work is flowing again, so that there is something to lose.
                self._wait_for(max(before - jobs // fault_count // 10, self.tally.read() + 1))
                unfinished = len(self.expected) - self.tally.read()
                print(f"{time.monotonic() - began:4.0f} s: {fault.__name__}, {unfinished} unfinished", file=sys.stderr)
                fault()
                self.submit(self.due - len(self.expected))
                memory.sample(self.tally.read())
            self._wait_for(jobs)
            wait_for(self._all_committed, 600)
        except AssertionError as error:  # a run that is stuck still gets its report
            print(error, file=sys.stderr)
        self.tally.read(quiet_seconds=3)
        codes, (folder, sink_mistakes) = self.tally.codes, self.sink.report(self.tally.offsets)
        wrong = [(job, got) for job, code in self.expected.items() if (got := codes.get(job, "lost")) != code]
        return {
            "jobs": len(self.expected),
            "seconds": round(time.monotonic() - began),
            "faults": Counter(fault.__name__ for fault in faults),
            "outcomes": Counter(code or "result" for code in codes.values()),
            "logged": {event: sum(worker.log().count(event) for worker in self.workers.started) for event in _EVENTS},
            "memory": memory.report(self.workers.folder / "memory.svg"),
            "sink": folder,
            "examples_of_mistakes": wrong[:10],
            "mistakes": {
                "jobs_not_submitted": jobs - len(self.expected),
                "lost": len(self.expected.keys() - codes.keys()),
                "doubled": self.tally.doubled,
                "good_jobs_dead": sum(bool(code) and not self.expected[job] for job, code in codes.items()),
                "bad_jobs_without_their_code": sum(
                    self.expected[job] not in (None, code) for job, code in codes.items()
                ),
                "workers_that_ended_by_themselves": sum(worker.poll() is not None for worker in self.crew),
                "memory_grows": memory.grows(),
                **sink_mistakes,
            },
        }

    def _wait_for(self, outcomes):
        wait_for(lambda: self.tally.read() >= outcomes, 600, f"{outcomes} outcomes")

    def _all_committed(self):
        with suppress(KafkaException):
            return self.topics.lag() == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--faults", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="clipmill-soak-"))
    print(f"The workers' logs and memory.svg are in {folder}", file=sys.stderr)
    with (
        cluster() as brokers,
        Topics(",".join(broker.address for broker in brokers), partitions=6) as topics,
        Workers(topics, folder) as workers,
        Host(workers.video.read_bytes()) as web,
        Host(workers.video.read_bytes()) as store,
    ):
        report = Soak(brokers, topics, workers, web, store, options.seed).run(options.jobs, options.faults)
    print(json.dumps(report, indent=2))
    sys.exit(any(report["mistakes"].values()))


if __name__ == "__main__":
    main()
