import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clipmill.clip import SpanInfo
from clipmill.errors import ConfigError
from clipmill.pipeline import planner_for
from clipmill.recipes import load_recipe
from clipmill.video.planner import grid_for
from tests.support.scripted import ScriptedEngine

RECIPES = {name: load_recipe(name) for name in ("default", "economy")}


def budget(recipe="default", context=16384):
    return planner_for(RECIPES[recipe], ScriptedEngine(context_length=context).model)


def full_hd(seconds, fps=30):
    return SpanInfo(max(1, round(seconds * fps)), seconds, 1920, 1080)


@pytest.mark.parametrize(
    ("recipe", "span", "expected"),
    [
        ("default", full_hd(10), (20, 960, 544)),
        ("economy", full_hd(10), (10, 672, 384)),
        ("default", full_hd(1), (4, 960, 544)),
        ("default", full_hd(0.1), (3, 960, 544)),
        ("default", full_hd(10, fps=0.5), (5, 960, 544)),
        ("economy", SpanInfo(300, 10, 854, 480), (10, 672, 384)),
        ("default", SpanInfo(300, 10, 1080, 1920), (20, 544, 960)),
    ],
)
def test_an_ordinary_clip_gets_what_the_recipe_asks(recipe, span, expected):
    plan = budget(recipe)(span)
    assert (plan.count, plan.width, plan.height, plan.flags, plan.windows) == (*expected, (), 1)


def test_resolution_gives_way_first_then_the_frame_rate_then_the_clip_is_split():
    assert (budget()(full_hd(60)).count, budget()(full_hd(60)).flags) == (120, ("reduced_resolution",))
    assert budget()(full_hd(120)).flags == ("reduced_resolution", "reduced_frame_rate")
    assert budget()(full_hd(120)).windows == 1
    assert budget()(full_hd(3600)).windows == 60
    assert budget()(full_hd(36000)).windows == 180


def test_max_frames_caps_a_clip_without_splitting_it():
    capped = replace(budget(), sampling=RECIPES["default"].sampling.model_copy(update={"max_frames": 4}))
    plan = capped(full_hd(3600))
    assert (plan.count, plan.windows, plan.flags) == (4, 1, ("reduced_frame_rate",))


@given(st.integers(16, 8192), st.integers(16, 8192), st.sampled_from([(64, 256), (128, 512)]))
def test_sizes_are_within_a_patch_of_qwens_own_and_no_more_distorted(width, height, tokens):
    from qwen_vl_utils.vision_process import smart_resize

    if max(width, height) > 10 * min(width, height):
        return
    fewest, most = tokens
    rows, columns = (side // 32 for side in smart_resize(height, width, 32, fewest * 1024, most * 1024))
    ours = grid_for(width, height, 32, fewest, most)
    assert max(abs(ours[0] - columns), abs(ours[1] - rows)) <= 1
    assert abs(math.log(ours[0] / ours[1] * height / width)) <= abs(math.log(columns / rows * height / width)) + 1e-6


@given(
    recipe=st.sampled_from(list(RECIPES)),
    context=st.integers(4096, 20000),
    seconds=st.floats(0.01, 40000),
    fps=st.floats(0.1, 240),
    width=st.integers(1, 16384),
    height=st.integers(1, 16384),
)
def test_every_plan_leaves_room_for_the_whole_answer(recipe, context, seconds, fps, width, height):
    span = SpanInfo(max(1, round(seconds * fps)), seconds, width, height)
    planner = replace(budget(recipe, context), may_split=False)
    plan, family = planner(span), planner.family
    video = family.video_tokens(plan.count, plan.width, plan.height, seconds)
    for task in RECIPES[recipe].tasks.values():
        assert video + family.template_tokens + len(task.text.encode()) + task.generation.max_tokens <= context
    assert 1 <= plan.count <= span.frame_count
    assert plan.width % 32 == plan.height % 32 == 0
    assert plan.count * plan.width * plan.height * 3 <= planner.max_frame_bytes


def test_a_recipe_that_cannot_fit_stops_start_up():
    with pytest.raises(ConfigError, match=r"tasks\.tag needs \d+ tokens more than the context of 2500"):
        budget(context=2500)
