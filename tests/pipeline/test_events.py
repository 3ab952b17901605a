"""Events through the pipeline, with an engine that knows what happens at each frame of the video."""

import asyncio
import itertools
import json
import re
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from clipmill import Job
from tests.support.campaigns import clipmill, read_outcomes, write_jobs
from tests.support.pipelines import pipeline_for
from tests.support.recipes import write_recipe
from tests.support.schemas import published
from tests.support.scripted import recording, verdict
from tests.support.timed import spans, timed

STEPS = [(0, 4, "reach"), (4, 15, "carry"), (15, 20, "release")]
WINDOWS = {"max_clip_tokens": 16, "min_pair_tokens": 4, "max_pair_tokens": 4, "window_seconds": 7}


def step_at(index):
    return next(text for _, end, text in STEPS if index < 10 * end)


def watching(*answers):
    """It gives these answers first, and then true ones. A claim's support is the share of frames that show it."""
    left = list(answers)

    async def script(request):
        if request.top_logprobs:
            shown = [step_at(index) in request.text for index in request.clip.indices]
            return verdict(sum(shown) / len(shown))
        if not request.json_schema:
            return None
        if left:
            return json.dumps(timed(*left.pop(0)))
        length, start = float(re.search(r"ends at (\S+) seconds", request.text)[1]), request.clip.start_frame / 10
        cut = [(max(0, a - start), min(length, b - start), text) for a, b, text in STEPS]
        return json.dumps(timed(*(each for each in cut if each[0] < each[1])))

    return recording(script)


def claims_of(result):
    return [(each.start_seconds, each.end_seconds, each.text, each.support) for each in result.details.claims["steps"]]


@pytest.fixture
def label(root, video, tmp_path):
    async def label(engine, steps=(), job=(), more_tasks=(), models=None, **recipe):
        tasks = {"steps": {"prompt": "List the steps.", "events": {}, **dict(steps)}, **dict(more_tasks)}
        path = write_recipe(tmp_path, tasks=tasks, **recipe)
        async with pipeline_for(root, engine, path, models=models, canary=canary(tasks)) as pipeline:
            return await pipeline.label(Job(url=video, **dict(job)))

    def canary(tasks):
        return "given" in tasks["steps"] or tasks["steps"]["events"].get("cover", False)

    return label


async def test_impossible_times_are_asked_for_again_and_then_are_a_dead_letter(label):
    result = await label(watching([(9, 3, "reach")], [(50, 400, "reach")]))
    assert (spans(result.steps), result.details.answer_flags) == (STEPS, {"steps": ["retried"]})
    failure = await label(watching(*[[(1, 12, "reach")]] * 3), job={"end_seconds": 10})
    assert (failure.error.code, "outside the clip of 10 s" in failure.error.message) == ("answer_invalid", True)


async def test_windows_are_joined_without_the_model_and_claims_have_the_clips_seconds(label):
    result = await label(engine := watching(), {"events": {"cover": True}, "verify": {}}, sampling=WINDOWS)
    assert (spans(result.steps), len(result.details.windows)) == (STEPS, 3)
    assert all(request.clip for request in engine.requests)
    edges = [each.start_seconds for each in result.details.windows[1:]]
    parts = itertools.pairwise(sorted([0, 4, 15, 20, *edges]))
    assert claims_of(result) == [(start, end, step_at(10 * start), 1) for start, end in parts]
    published("result").validate(json.loads(result.to_json()))


@pytest.mark.parametrize(("unsupported", "kept"), [("flag", [0, 1, 2]), ("drop", [0, 2])])
async def test_a_true_step_at_the_wrong_time_has_no_support(label, unsupported, kept):
    draft = [(0, 4, "reach"), (5, 9, "reach"), (16, 20, "release")]
    reader = {"caption": {"prompt": "Sum up.", "reads": ["steps"], "video": True}}
    result = await label(engine := watching(draft), {"verify": {"unsupported": unsupported}}, more_tasks=reader)
    assert claims_of(result) == [(0, 4, "reach", 1), (5, 9, "reach", 0), (16, 20, "release", 1)]
    assert (spans(result.steps), result.details.answer_flags["steps"]) == (
        [draft[n] for n in kept],
        ["unsupported_claim"],
    )
    whole, *own, last = (request.clip for request in engine.requests)
    assert engine.requests[-1].text.endswith(f"\nsteps: {json.dumps(result.steps)}\n\nSum up.")
    assert len({clip.key for clip in (whole, *own, last)}) == 4
    for clip, (start, end, _) in zip(own, draft, strict=True):
        places = [n for n, time in enumerate(whole.seconds) if start <= time < end]
        assert (clip.pixels == whole.pixels[places]).all()
        assert clip.seconds == pytest.approx([whole.seconds[n] - whole.seconds[places[0]] for n in places])


async def test_to_drop_every_event_leaves_an_empty_list(label):
    result = await label(watching([(0, 3, "release")]), {"verify": {"unsupported": "drop"}})
    assert (result.steps, claims_of(result)) == ([], [(0, 3, "release", 0)])


async def test_a_judge_sees_its_own_frames_and_for_a_short_event_the_two_around_it(label):
    judge = watching()
    judge.model = replace(judge.model, context_length=1400)
    draft = [(6, 6.1, "carry"), (14, 20, "release")]
    await label(writer := watching(draft), {"verify": {"model": "judge"}}, models={"judge": judge})
    [whole], (short, long) = (request.clip for request in writer.requests), (each.clip for each in judge.requests)
    assert (len(short.indices), short.indices[0] < 60, short.indices[1] > 61) == (2, True, True)
    assert 0 < len(long.indices) < sum(index >= 140 for index in whole.indices)
    assert min(long.indices) >= 140


async def test_no_job_waits_for_a_place_for_an_event_while_it_holds_the_only_one(label):
    """As vLLM's admission does, when the cache has room for one clip."""
    engine, place, held = watching(), asyncio.Lock(), []
    answer = engine.generate

    @asynccontextmanager
    async def admit(clip):
        async with place:
            held.append(clip)
            yield
            held.append(None)

    async def generate(request):
        if held and held[-1] and held[-1].key == request.clip.key:
            return await answer(request)
        async with asyncio.timeout(30), place:
            return await answer(request)

    engine.admit, engine.generate = admit, generate
    result = await label(engine, {"verify": {}})
    assert [support for *_, support in claims_of(result)] == [1, 1, 1]
    assert [clip and clip.revisited for clip in held] == [False, None]


async def test_a_check_that_fails_leaves_no_unchecked_events_in_the_dead_letter(label):
    async def script(request):
        return "Perhaps" if request.top_logprobs else json.dumps(timed(*STEPS))

    failure = await label(recording(script), {"verify": {}})
    assert (failure.error.task, failure.partial_answers or {}) == ("steps", {})


@pytest.mark.parametrize("sampling", [{}, WINDOWS])
async def test_the_events_of_an_earlier_pass_are_checked_whole(label, sampling):
    earlier = timed((0, 3, "release"), STEPS[1], (25, 30, "release"))
    task = {"prompt": None, "given": "steps", "verify": {"unsupported": "drop"}}
    result = await label(watching(), task, {"answers": {"steps": earlier}}, sampling=sampling)
    assert claims_of(result) == [(0, 3, "release", 0), (4, 15, "carry", 1), (25, 30, "release", 0)]
    assert spans(result.steps) == [STEPS[1]]


@pytest.mark.parametrize(
    ("given", "cause"),
    [("Reach.", "must be a list of objects"), (timed((9, 3, "a")), "does not end after it starts")],
)
async def test_a_job_whose_events_are_none_is_invalid(label, given, cause):
    failure = await label(watching(), {"given": "steps"}, {"metadata": {"steps": given}})
    assert (failure.error.code, cause in failure.error.message) == ("invalid_job", True)


async def test_the_claims_of_a_later_check_go_with_those_events_alone(label, tmp_path):
    first = await label(watching([(0, 4.35, 'reach "远"\t'), (4.35, 20, "carry")]))
    check = await label(watching(), {"given": "steps", "verify": {}}, {"answers": first.answers})
    redone = await label(watching())
    assert check.answers == {}
    for writer, claims in (first, check.details.claims), (redone, {}):
        rows = [json.loads(each.to_json()) for each in (writer, check)]
        del rows[0]["details"]["labelled_at"]
        clipmill(None, "export", tmp_path / "out.parquet", "--from", write_jobs(tmp_path / "rows.jsonl", rows))
        [row] = read_outcomes(tmp_path / "out.parquet")
        assert (row.steps, row.details.claims) == (writer.steps, claims)
