"""`clipmill.label`."""

import itertools
import os
import re
import subprocess
import sys

import psutil
import pytest

import clipmill
from clipmill.errors import EngineDead
from devtools.places import ROOT
from tests.support.recipes import write_recipe
from tests.support.scripted import CAPTION, recording
from tests.support.videos import write_video

SETTINGS = {"decode": {"processes": 1}, "pipeline": {"max_jobs": 2, "batch_wait_seconds": 0}}


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "a.mp4", 4)


@pytest.fixture
def engines(monkeypatch):
    """Those that were started. Afterwards each must be closed, and no decoder left."""
    started, before = [], set(psutil.Process().children())
    monkeypatch.setattr(
        "clipmill.pipeline.pipeline.create_engine", lambda _: started.append(recording()) or started[-1]
    )
    yield started
    assert (all(engine.closed for engine in started), set(psutil.Process().children()) - before) == (True, set())


async def test_inside_a_running_loop_each_kind_of_job_gets_its_outcome(video, engines):
    jobs = [video, clipmill.Job(url=str(video), job_id="job"), {"url": str(video), "job_id": "dict"}]
    jobs += [{"url": "missing.mp4", "job_id": "gone"}, {"path": "a", "job_id": "wrong"}, 7]
    outcomes = {outcome.job_id: outcome for outcome in clipmill.label(jobs, settings=SETTINGS)}
    failures = {name: each.error.code for name, each in outcomes.items() if isinstance(each, clipmill.Failure)}
    assert failures == {"gone": "source_not_found", "wrong": "invalid_job", "jobs:5": "invalid_job"}
    assert [outcomes[name].answers["caption"] for name in outcomes.keys() - failures] == [CAPTION] * 3


def test_endless_jobs_are_read_only_as_they_are_needed(video, engines):
    numbers = itertools.count()
    outcomes = clipmill.label(({"url": str(video), "job_id": str(n)} for n in numbers), settings=SETTINGS)
    assert len({outcome.job_id for outcome in itertools.islice(outcomes, 5)}) == 5
    outcomes.close()
    assert next(numbers) <= 5 + 2


def test_a_kept_engine_serves_the_next_call_with_its_own_recipe(video, engines, tmp_path):
    assert ([*clipmill.label([], settings=SETTINGS, keep=True)], engines) == ([], [])
    [first] = clipmill.label(video, settings=SETTINGS, keep=True)
    mood = write_recipe(tmp_path, tasks={"mood": {"prompt": "?"}})
    [second] = clipmill.label(video, recipe=mood, settings=SETTINGS, keep=True)
    assert ([*first.answers], [*second.answers]) == (["caption", "tag"], ["mood"])
    assert [engine.closed for engine in engines] == [False]
    [_] = clipmill.label(video, settings={"decode": {"processes": 1}})
    assert len(engines) == 2


def test_what_is_no_jobs_fault_is_raised_and_a_dead_engine_is_not_kept(video, engines, tmp_path):
    async def die(request):
        raise EngineDead("the engine has died")

    with pytest.raises(clipmill.ClipmillError, match="unknown key 'decoed'"):
        clipmill.label([], settings={"decoed": {}})
    with pytest.raises(clipmill.ClipmillError, match="needs the model 'large'"):
        clipmill.label([], recipe=write_recipe(tmp_path, tasks={"a": {"prompt": "?", "model": "large"}}))
    [_] = clipmill.label(video, settings=SETTINGS, keep=True)
    engines[0].script = die
    with pytest.raises(clipmill.ClipmillError, match="has died"):
        [*clipmill.label(video, settings=SETTINGS, keep=True)]
    [result] = clipmill.label(video, settings=SETTINGS)
    assert (result.answers["caption"], len(engines)) == (CAPTION, 2)


@pytest.mark.slow
def test_the_guide_runs_as_written(tmp_path, remote_engine):
    (tmp_path / "clips").mkdir()
    write_video(tmp_path / "clips" / "a.mp4", 4)
    (tmp_path / "clips" / "empty.mp4").touch()
    section = (ROOT / "docs/reference/python.md").read_text().split("## Label without Kafka")[1]
    script = "".join(re.findall(r"^```python\n(.*?)^```", section, re.M | re.S))
    command, environment = [sys.executable, "-c", script], os.environ | remote_engine
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert sorted(run.stdout.splitlines()) == [
        f"clips/a.mp4 {CAPTION}", "clips/empty.mp4 failed: video_unreadable", str({"first": CAPTION}),
    ]  # fmt: skip
