"""A campaign that the first release began, and was killed in, is finished by today's code."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from devtools.places import ROOT
from tests.support.campaigns import clipmill, jobs_on, write_jobs
from tests.support.programs import need
from tests.support.topics import headers_of
from tests.support.workers import WorkerProcess

RELEASE = "0ef4a26"
# Sends ten jobs a transaction, and dies with the third one open. Today's code has no `kafka.publisher` module.
KILLED_SUBMIT = """
import os, signal
from clipmill.cli import main
from clipmill.kafka.publisher import _Producer
from clipmill.kafka import submissions
submissions._JOBS_A_BATCH = 10
commits = [lambda *_: os.kill(os.getpid(), signal.SIGKILL), _Producer.commit, _Producer.commit]
_Producer.commit = lambda *arguments: commits.pop()(*arguments)
main()
"""


@pytest.fixture
def start_released(workers, tmp_path):
    """Starts Python on the release's code, with the test's topics."""
    folder = tmp_path / "release"
    folder.mkdir()
    archive = subprocess.run([need("git"), "archive", RELEASE, "service", "tests"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the release's commit {RELEASE}; clone it with its whole history")
    subprocess.run([need("tar"), "-x", "-C", folder], input=archive.stdout, check=True)
    paths = {"PYTHONPATH": f"{folder / 'service'}{os.pathsep}{folder}", "TMPDIR": str(tmp_path)}

    def start(*arguments):
        # -P keeps this checkout, the working directory, off the path.
        command, log = [sys.executable, "-P", *map(str, arguments)], tmp_path / f"release-{len(workers.started)}.log"
        workers.started.append(WorkerProcess(command, workers.environment() | paths, log))
        return workers.started[-1]

    return start


def test_a_campaign_that_the_release_was_killed_in_ends_with_nothing_lost_or_doubled(topics, workers, start_released):
    held = ["hold-0", "hold-1"]
    ids = [f"job-{number}" for number in range(32)]
    ids[:0], ids[5:5], ids[9:9] = held[:1], ["late"], held[1:]
    videos = {job_id: workers.video.with_name(f"{job_id}.mp4") for job_id in ids}
    for job_id in videos.keys() - {"late"}:
        shutil.copy(workers.video, videos[job_id])
    manifest = write_jobs(workers.folder / "jobs.jsonl", [workers.job(name, url=str(videos[name])) for name in ids])

    def reconcile():
        run = clipmill(topics, "reconcile", manifest, "--json")
        return run.exit_code, *map(json.loads(run.stdout).get, ["submitted", "labelled", "dead", "outstanding"])

    workers.flag("hold")
    worker = start_released("-m", "tests.support.worker_main", workers.folder, "short-transactions")
    assert start_released("-c", KILLED_SUBMIT, "submit", manifest).exit_status() == -signal.SIGKILL
    workers.wait_until_running(*held)
    topics.wait_for_outcomes(18)
    worker.kill()
    assert worker.exit_status() == -signal.SIGKILL
    commits = topics.commits()
    assert any(offset > commits[partition].offset for partition, offset in topics.outcomes()), "none is out of order"
    assert [headers_of(letter)["clipmill.job_id"] for letter in topics.dead_letters()] == ["late"]

    workers.flag("hold", False)
    workers.start()
    assert "35 rows: 15 sent" in clipmill(topics, "submit", manifest).stdout
    assert sorted(job["job_id"] for job in jobs_on(topics)) == sorted(ids)
    assert list(topics.settle().values()) == [1] * 35
    assert reconcile() == (1, 35, 34, 1, 0)

    shutil.copy(workers.video, videos["late"])
    assert clipmill(topics, "dlq", "replay", "--code", "source_not_found").exit_code == 0
    topics.wait_for_outcomes(36)
    topics.settle()
    assert sorted(result["job_id"] for result in topics.results()) == sorted(ids)
    assert [job_id for job_id in ids if workers.runs()[job_id] > 1] == held
    assert reconcile() == (0, 35, 35, 0, 0)
