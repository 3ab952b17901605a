"""`when`, and passes over clips that have answers."""

import json
import math
from contextlib import asynccontextmanager

import pytest

from clipmill import Job
from clipmill.clip import Answer, Token
from tests.support.pipelines import pipeline_for
from tests.support.recipes import write_recipe
from tests.support.schemas import published
from tests.support.scripted import CAPTION, recording, verdict

WINDOWS = {"max_clip_tokens": 16, "min_pair_tokens": 4, "max_pair_tokens": 4, "window_seconds": 7}
TAG = {"prompt": "Tag it.", "categories": {"robot": "a robot", "other": "anything else"}}
TRUE, FALSE = "A dog runs over a wide green lawn.", "A unicorn flies by."
TRANSLATE = {"prompt": "Translate.", "reads": ["caption"]}


def tagging(category=lambda clip: "robot", confidence=0.8):
    async def script(request):
        if request.top_logprobs:
            return verdict(0.1 if "unicorn" in request.text else 0.9)
        if request.json_schema:
            text = json.dumps({"primary_category": category(request.clip), "sub_tags": {}})
            return Answer(text, "stop", tokens=(Token(text, math.log(confidence)),) if confidence else ())
        return None

    return recording(script)


@pytest.fixture
def label(root, video, tmp_path):
    async def label(engine, tasks, *jobs, models=None, **recipe):
        async with pipeline_for(root, engine, write_recipe(tmp_path, tasks=tasks, **recipe), models=models) as pipeline:
            return [await pipeline.label(Job(**{"url": video, **job})) for job in jobs or [{}]]

    return label


async def test_a_cascade_spends_nothing_of_the_large_model_on_the_clips_that_it_leaves_out(label):
    @asynccontextmanager
    async def admit(clip):
        admitted.append(clip.start_frame)
        yield

    cheap, large, admitted = tagging(lambda clip: "other" if clip.start_frame else "robot"), recording(), []
    large.admit = admit
    tasks = {
        "tag": TAG,
        "caption": {"prompt": "Describe it.", "model": "large", "when": {"tag.primary_category": "robot"}},
        "zh": TRANSLATE,
    }
    jobs = {"end_frame": 9}, {"start_frame": 190}, {"end_frame": 9, "tasks": ["zh"]}
    robot, other, alone = await label(cheap, tasks, *jobs, models={"large": large})
    assert (robot.answers["caption"], robot.answers["zh"], alone.answers) == (CAPTION, CAPTION, {"zh": CAPTION})
    assert (other.answers["caption"], other.answers["zh"], other.details.usage["requests"]) == (None, None, 1)
    assert ([*robot.details.models], other.details.models, admitted) == (["large"], {}, [0, 0])
    assert json.loads(other.to_json())["caption"] is None
    published("result").validate(json.loads(other.to_json()))


@pytest.mark.parametrize("sampling", [{}, WINDOWS], ids=["whole", "in windows"])
async def test_conditions_test_answers_confidence_support_and_measurements(label, sampling):
    holds = {
        "listed": {"tag.primary_category": ["robot", "other"]},
        "doubtful": {"details.confidence.tag": {"over": 0.5, "under": 0.9}},
        "weak": {"details.support.old": {"under": 0.3}},
        "lit": {"details.measurements.black_share": {"under": 0.5}},
    }
    fails = {
        "both": {"tag.primary_category": "robot", "details.confidence.tag": {"under": 0.6}},
        "no_robot": {"tag.primary_category": {"not": "robot"}},
        "strong": {"details.support.old": {"over": 0.3}},
        "black": {"details.measurements.black_share": {"over": 0.5}},
        "after_null": {"black": {"not": "anything"}},
    }
    tasks = {name: {"prompt": name, "when": when} for name, when in (holds | fails).items()}
    tasks = {"tag": TAG, "old": {"given": "old", "verify": {}}, **tasks}
    [result] = await label(engine := tagging(), tasks, {"metadata": {"old": f"{TRUE} {FALSE}"}}, sampling=sampling)
    assert {name: result.answers[name] for name in holds | fails} == dict.fromkeys(holds, CAPTION) | dict.fromkeys(
        fails
    )
    assert not fails.keys() & {request.text for request in engine.requests}
    assert result.details.frames.indices == sorted(set(result.details.frames.indices))


async def test_a_condition_is_about_the_whole_of_a_long_clip(label):
    tasks = {
        "tag": TAG,
        "caption": {"prompt": "Describe it."},
        "steps": {"prompt": "List.", "reads": ["caption"], "video": True, "when": {"tag.primary_category": "robot"}},
    }
    engine = tagging(lambda clip: "robot" if clip.start_frame else "other")
    [result] = await label(engine, tasks, sampling=WINDOWS)
    assert [[*window.answers] for window in result.details.windows] == [["tag", "caption", "steps"]] * 3
    assert (result.answers["steps"], result.details.usage["requests"], len(engine.requests)) == (CAPTION, 11, 11)


async def test_a_confidence_that_the_engine_does_not_give_fails_the_job(label):
    tasks = {"tag": TAG, "again": {"prompt": "?", "when": {"details.confidence.tag": {"under": 0.6}}}}
    [failure] = await label(tagging(confidence=None), tasks, {"end_frame": 9})
    assert (failure.error.task, "no probabilities" in failure.error.message) == ("again", True)


async def test_a_pass_that_needs_no_frames_fetches_no_video_and_repeats_no_answer(label):
    clip = {"url": "s3://nowhere/a.mp4", "start_frame": 5, "end_frame": 9}
    jobs = [{**clip, "answers": {"caption": text}} for text in ('Say "hi".\n', None)]
    result, empty, lacking = await label(engine := recording(), {"zh": TRANSLATE}, *jobs, {**clip, "answers": {"a": 1}})
    assert (result.answers, result.start_frame, result.end_frame) == ({"zh": CAPTION}, 5, 9)
    assert (result.details.frames.indices, empty.answers) == ([], {"zh": None})
    assert [(each.text, each.clip) for each in engine.requests] == [('caption: "Say \\"hi\\".\\n"\n\nTranslate.', None)]
    assert (lacking.error.code, "unknown answer 'caption'" in lacking.error.message) == ("unknown_task", True)
    published("result").validate(json.loads(result.to_json()))


async def test_only_the_video_can_tell_an_open_range(label):
    [result] = await label(recording(), {"zh": TRANSLATE}, {"start_seconds": 19, "answers": {"caption": TRUE}})
    assert (result.start_frame, result.end_frame) == (190, 199)


async def test_a_task_may_depend_on_its_own_earlier_answer(label):
    tasks = {"tag": {**TAG, "when": {"tag.primary_category": "other"}}, "says": {"prompt": "?", "reads": ["tag"]}}
    had = {name: {"primary_category": name, "sub_tags": {}} for name in ("robot", "other")}
    jobs = [
        {"end_frame": 9, "answers": {"tag": had["other"]}},
        {"url": "/gone.mp4", "end_frame": 9, "answers": {"tag": had["robot"]}},
        {"end_frame": 9, "answers": {"tag": {"primary_categroy": "other"}}},
    ]
    redone, kept, wrong = await label(engine := tagging(), tasks, *jobs)
    assert (redone.answers["tag"], kept.answers["tag"]) == (had["robot"], None)
    assert [request.text for request in engine.requests[1:]] == [f"tag: {json.dumps(had['robot'])}\n\n?"] * 2
    assert (wrong.error.code, "unknown key 'primary_category'" in wrong.error.message) == ("unknown_task", True)


async def test_an_answer_that_the_job_has_is_written_again_only_if_it_asks_for_it(label):
    job = {"end_frame": 9, "answers": {"caption": TRUE}}
    tasks = {"caption": {"prompt": "Describe it."}, "zh": TRANSLATE}
    await label(engine := recording(), tasks, {**job, "tasks": ["zh"]}, job)
    assert [request.text.partition("\n")[0] for request in engine.requests] == [
        f'caption: "{TRUE}"', "Describe it.", f'caption: "{CAPTION}"',
    ]  # fmt: skip


@pytest.mark.parametrize("sampling", [{}, WINDOWS], ids=["whole", "in windows"])
async def test_a_judge_checks_the_clips_answer_which_comes_back_only_if_it_changed(label, sampling):
    tasks = {"caption": {"given": "caption", "verify": {"model": "judge", "unsupported": "drop"}}}
    texts = TRUE, f"{TRUE} {FALSE}", None
    jobs = [{"end_frame": 199, "answers": {"caption": text}, "metadata": {"caption": FALSE}} for text in texts]
    same, cut, none = await label(main := recording(), tasks, *jobs, models={"judge": tagging()}, sampling=sampling)
    assert (same.answers, cut.answers, none.answers) == ({}, {"caption": TRUE}, {"caption": None})
    assert [(claim.text, claim.support) for claim in same.details.claims["caption"]] == [(TRUE, 0.9)]
    assert ([*same.details.checked_by], same.details.written_by, main.requests) == (["caption"], {}, [])


async def test_an_answer_that_is_read_beside_the_video_is_paid_for_with_frames(label):
    tasks = {"more": {"prompt": "?", "reads": ["caption"], "video": True}}
    jobs = [{"answers": {"caption": TRUE * times}} for times in (1, 100)]
    await label(engine := recording(context_length=6000), tasks, *jobs, sampling={"min_fps": 0})
    for request in engine.requests:
        count, height, width, _ = request.clip.pixels.shape
        assert engine.model.family.video_tokens(count, width, height, 20) + len(request.text) + 1024 <= 6000
    assert engine.requests[1].clip.pixels.size < engine.requests[0].clip.pixels.size
