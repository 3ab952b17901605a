"""What one job would cost: its clip is decoded as a worker would decode it, and its requests are counted."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from clipmill.clip import Clip, Span, Split
from clipmill.concurrency import gather
from clipmill.engines import Model, describe_model
from clipmill.engines.describe import model_files
from clipmill.errors import JobError
from clipmill.pipeline.budget import read_metadata
from clipmill.pipeline.job_recipes import JobRecipes
from clipmill.pipeline.state import JobState
from clipmill.progress import meter, warn
from clipmill.recipes import Recipe
from clipmill.recipes.claims import sentences
from clipmill.recipes.skip import first_match
from clipmill.recipes.verify import question_for
from clipmill.schema.job import Job
from clipmill.schema.result import Measurements
from clipmill.settings import Settings
from clipmill.video import DecoderPool
from clipmill.video.image.measure import join_measurements

# Planning takes upper bounds. These are the usual figures.
_TEMPLATE_TOKENS = 10
_TEXT_ANSWER_TOKENS = 200
_JSON_ANSWER_TOKENS = 45
_SENTENCE_TOKENS = 25
_BYTES_A_TOKEN = 4
_TIME_STAMP = "<10.0 seconds>"
_WINDOWS_OPENED = 3


@dataclass
class Cost:
    """A job that fails or is skipped costs no tokens."""

    seconds: float = 0
    pixels: float = 0
    """Of all the frames that the model sees."""
    prompt_tokens: float = 0
    completion_tokens: float = 0
    failure: str | None = None
    skipped: str | None = None


async def job_costs(jobs: Sequence[Job], recipe: Recipe, settings: Settings) -> list[Cost]:
    model = usual = describe_model(settings.engine)
    recipes = JobRecipes(recipe, model)
    if model_files(settings.engine, download=False).tokenizer() is None:
        warn(f"the tokenizer of {model.name} is not at hand, so {_BYTES_A_TOKEN} bytes of text count as a token")
        usual = replace(model, count_tokens=lambda text: math.ceil(len(text.encode()) / _BYTES_A_TOKEN))

    async def cost(job: Job) -> Cost:
        try:
            own = recipes.named(job.recipe)
            state = JobState(job, own, own.tasks_for(job.tasks), recipes.planner(own), Span.of(job), batch=0)
            read_metadata(state, model)
            async with turns:
                return await _open(state, pool, usual)
        except JobError as error:
            return Cost(failure=error.code)
        finally:
            bar.update()

    decode = settings.decode.model_copy(update={"nvdec_processes": 0})
    async with DecoderPool(settings.sources, decode, read_anything=True) as pool:
        turns = asyncio.Semaphore(2 * pool.processes)
        with meter("opening videos", len(jobs)) as bar:
            return await gather(map(cost, jobs))


async def _open(whole: JobState, pool: DecoderPool, model: Model) -> Cost:
    """Of a long clip only a few windows are decoded, which stand for the rest."""
    decoded = await pool.decode(whole.job.url, whole.span, whole.planner)
    cost, measured = Cost(), list[Measurements]()

    def add(state: JobState, clip: Clip, times: float) -> None:
        cost.seconds += times * clip.duration
        cost.pixels += times * math.prod(clip.pixels.shape[:3])
        _add_requests(cost, state, model, _video_tokens(clip, model), times)
        measured.extend([clip.measurements] if clip.measurements else [])

    if isinstance(decoded, Split):
        count = len(decoded.windows)
        opened = decoded.windows[:: math.ceil(count / _WINDOWS_OPENED)]
        for part in map(whole.for_window, opened):
            clip = await pool.decode(whole.job.url, part.span, part.planner)
            assert isinstance(clip, Clip)
            add(part, clip, count / len(opened))
        _add_requests(cost, replace(whole, tasks={n: t for n, t in whole.tasks.items() if n not in part.tasks}), model)
        for name, task in part.tasks.items():
            if task.kind.summarises:
                cost.prompt_tokens += model.count_tokens(task.kind.summary_text([]))
                cost.prompt_tokens += count * _answer(whole, name, model)
                cost.completion_tokens += _answer(whole, name, model)
    else:
        add(whole, decoded, 1)
    rule = first_match(whole.recipe.skip, join_measurements(measured)) if measured else None
    return Cost(seconds=cost.seconds, skipped=rule) if rule else cost


def _video_tokens(clip: Clip, model: Model) -> int:
    """A family reckons a token for each byte of a time stamp."""
    count, height, width = map(int, clip.pixels.shape[:3])
    spare = math.ceil(count / model.family.group) * (len(_TIME_STAMP) - model.count_tokens(_TIME_STAMP))
    return model.family.video_tokens(count, width, height, clip.duration) - spare


def _add_requests(cost: Cost, state: JobState, model: Model, video: int = 0, times: float = 1) -> None:
    for name, task in state.tasks.items():
        prompt = completion = 0.0
        answer = _answer(state, name, model)
        if task.kind.asks:
            read = sum(_answer(state, earlier, model) for earlier in task.reads)
            prompt = _TEMPLATE_TOKENS + model.count_tokens(state.with_context(task.text)) + read
            prompt, completion = prompt + video * task.kind.sees_video, answer
        if task.verify:
            given = state.given.get(name)
            claims = len(sentences(given.text)) if given else math.ceil(answer / _SENTENCE_TOKENS)
            prompt += claims * (_TEMPLATE_TOKENS + video + model.count_tokens(question_for(""))) + answer
            completion += claims
        cost.prompt_tokens += times * prompt
        cost.completion_tokens += times * completion


def _answer(state: JobState, name: str, model: Model) -> int:
    """How long a task's answer is taken to be."""
    task = state.recipe.tasks[name]
    if name in state.given:
        return model.count_tokens(state.given[name].text)
    usual = _TEXT_ANSWER_TOKENS if task.answer_schema is None else _JSON_ANSWER_TOKENS
    return min(max(usual, task.generation.min_tokens), task.generation.max_tokens)
