import pytest

from clipmill import Job
from clipmill.errors import ConfigError
from clipmill.recipes import load_recipe
from tests.support.pipelines import pipeline_for
from tests.support.recipes import write_recipe
from tests.support.reels import film, flat, scene, write_reel
from tests.support.scripted import CAPTION, ScriptedEngine

RULES = {"black_share": {"over": 0.5}, "motion": {"under": 0.002}}
IN_WINDOWS = {"max_clip_tokens": 256, "window_seconds": 4, "min_fps": 1}


@pytest.fixture(scope="module")
def reel(root):
    """Eight seconds of black, twelve of a pan and four of a still, at 5 frames a second."""
    return str(write_reel(root / "reel.mp4", flat(40) + film(scene(1), 60, pan=1) + film(scene(2), 20), fps=5))


async def label(root, recipe, *jobs, **settings):
    """The results, and the requests that reached the engine."""
    requests = []

    async def record(request):
        requests.append(request)

    async with pipeline_for(root, ScriptedEngine(record), recipe, **settings) as pipeline:
        return [await pipeline.label(job) for job in jobs], requests


async def test_the_first_rule_that_matches_ends_the_job_before_the_engine(root, reel, tmp_path):
    recipe = write_recipe(tmp_path, extends="economy", skip=RULES)
    jobs = [Job(url=reel, start_frame=start, end_frame=start + 19) for start in (0, 100, 40)]
    (black, still, moving), requests = await label(root, recipe, *jobs)
    assert [result.details.skipped for result in (black, still, moving)] == ["black_share", "motion", None]
    assert (black.answers, still.answers, moving.answers["caption"]) == ({}, {}, CAPTION)
    assert {request.clip.start_frame for request in requests} == {40}
    assert (still.details.measurements.still_share, still.details.video.start_seconds) == (1, 20)


async def test_a_clip_in_windows_is_judged_whole(root, reel, tmp_path):
    recipe = write_recipe(tmp_path, extends="economy", skip=RULES, sampling=IN_WINDOWS)
    [skipped], requests = await label(root, recipe, Job(url=reel, end_frame=59))
    assert (skipped.details.skipped, skipped.answers, requests) == ("black_share", {}, [])
    assert skipped.details.measurements.black_share == pytest.approx(2 / 3, abs=0.05)

    [kept], _ = await label(root, recipe, Job(url=reel, start_frame=20, end_frame=99))
    assert (kept.details.skipped, kept.details.measurements.black_share) == (None, 0.25)
    assert [window.answers["caption"] for window in kept.details.windows] == [CAPTION] * 4
    assert (kept.details.video.start_seconds, kept.details.video.end_seconds) == (4, 20)


async def test_the_canary_is_never_skipped(root, tmp_path):
    recipe = write_recipe(tmp_path, extends="economy", skip={"brightness": {"over": 0}})
    _, requests = await label(root, recipe, canary=True)
    assert len(requests) == 2


@pytest.mark.parametrize(
    ("rules", "complaint"),
    [
        ({"blak_share": {"over": 0.5}}, "unknown measurement 'blak_share'.*black_share"),
        ({"hash": {"over": 0.5}}, "unknown measurement 'hash'"),
        ({"black_share": {"over": 50}}, "black_share.over: .*less than or equal to 1"),
        ({"motion": {"below": 0.1}}, "unknown key 'below'"),
        ({"motion": {}}, "give `over`, `under` or both"),
        ({"motion": {"over": 0.1, "under": 0.5}}, "every clip is over 0.1 or under 0.5"),
    ],
)
def test_a_wrong_rule_is_refused_at_start(tmp_path, rules, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load_recipe(write_recipe(tmp_path, extends="default", skip=rules))


def test_rules_and_their_order_count_in_the_hash(tmp_path):
    choices = ({}, RULES, dict(reversed(RULES.items())))
    none, one, other = (load_recipe(write_recipe(tmp_path, extends="default", skip=rules)).hash for rules in choices)
    assert load_recipe("default").hash == none != one != other
