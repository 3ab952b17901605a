"""Real worker processes on a test's topics. `worker_main` says how to script their engine."""

import json
import os
import subprocess
import sys
from collections import Counter

import psutil

from devtools.places import ROOT
from tests.support.topics import wait_for
from tests.support.videos import write_video


def variables(settings):
    """`kafka__group_id="a"` becomes `CLIPMILL_KAFKA__GROUP_ID=a`."""
    return {
        f"CLIPMILL_{name.upper()}": json.dumps(value) if isinstance(value, list | dict) else str(value)
        for name, value in settings.items()
    }


class WorkerProcess(psutil.Popen):
    def __init__(self, command, environment, log_path):
        with log_path.open("wb") as log:
            super().__init__(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
        self.log_path = log_path

    def log(self):
        return self.log_path.read_text(errors="replace")

    def events(self, name):
        """The fields of each whole log line with that event."""
        lines = self.log().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{") and f'"event": "{name}' in line]

    def wait_for_event(self, name, count=1):
        wait_for(lambda: len(self.events(name)) >= count or self.poll() is not None, what=f"the log to say {name!r}")
        assert len(self.events(name)) >= count, f"the worker ended without saying {name!r}"

    def exit_status(self):
        return int(self.wait(120))

    def stop(self):
        """SIGTERM; returns the exit status."""
        self.terminate()
        return self.exit_status()


class Workers:
    def __init__(self, topics, folder):
        self.topics = topics
        self.folder = folder
        self.started = []
        (folder / "videos").mkdir()
        self.video = write_video(folder / "videos" / "tiny.mp4", frames=4)
        self.settings = {
            "kafka__session_timeout_ms": 4000,
            "sources__local_roots": [str(self.video.parent)],
            "decode__processes": 1,
            "pipeline__backoff_seconds": 0.05,
            "http__port": 0,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.started:
            if worker.poll() is None:
                worker.kill()
                worker.wait()

    def environment(self, **settings):
        return {**os.environ, **self.topics.environment, **variables({**self.settings, **settings})}

    def start(self, *traps, command=None, **settings):
        """Settings are keywords such as `worker__drain_seconds=0`."""
        command = command or ["tests.support.worker_main", str(self.folder), *traps]
        log_path = self.folder / f"worker-{len(self.started)}.log"
        self.started.append(WorkerProcess([sys.executable, "-m", *command], self.environment(**settings), log_path))
        return self.started[-1]

    def clipmill(self, *arguments, **settings):
        """Run a command on the same topics to its end."""
        command = [sys.executable, "-m", "clipmill", *arguments]
        return subprocess.run(command, env=self.environment(**settings), capture_output=True, text=True, timeout=240)

    def job(self, job_id, **fields):
        return {"url": str(self.video), "job_id": job_id, **fields}

    def jobs(self, count, prefix="job"):
        return [self.job(f"{prefix}-{number}") for number in range(count)]

    def flag(self, name, raised=True):
        (self.folder / name).touch() if raised else (self.folder / name).unlink()

    def runs(self):
        """How often each job has reached an engine. `(load)` counts the engines' starts."""
        path = self.folder / "runs"
        return Counter(path.read_text().splitlines() if path.exists() else [])

    def wait_until_running(self, *job_ids, times=1):
        wait_for(lambda: all(runs[job_id] >= times for runs in [self.runs()] for job_id in job_ids), what=job_ids)
