"""What one job would cost: its clip is decoded as a worker would decode it, and its requests are counted."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from clipmill.clip import Clip, Span, Split
from clipmill.concurrency import gather
from clipmill.engines import Model
from clipmill.errors import JobError
from clipmill.pipeline.budget import read_job
from clipmill.pipeline.job_recipes import JobRecipes
from clipmill.pipeline.labeller import needs_frames
from clipmill.pipeline.models import describe_models
from clipmill.pipeline.rounds import to_run
from clipmill.pipeline.state import JobState
from clipmill.progress import meter, warn
from clipmill.recipes import Recipe, Task
from clipmill.recipes.claims import sentences
from clipmill.recipes.context import quote_answer
from clipmill.recipes.skip import first_match
from clipmill.schema.job import Job
from clipmill.schema.result import Measurements
from clipmill.settings import Settings
from clipmill.settings.engine import MAIN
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
    """Of all the frames that the main model sees."""
    prompt_tokens: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By model, like the answers'."""
    completion_tokens: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    video_tokens: float = 0
    """Of the main model's frames, counted once."""
    cached_tokens: float = 0
    """Those of its prompt tokens that an earlier request has computed."""
    asks_named_model: bool = False
    failure: str | None = None
    skipped: str | None = None

    @property
    def computed_tokens(self) -> float:
        return self.prompt_tokens[MAIN] - self.cached_tokens + self.completion_tokens[MAIN]


async def job_costs(jobs: Sequence[Job], recipe: Recipe, settings: Settings) -> list[Cost]:
    models = describe_models(settings, recipe)
    recipes, usual = JobRecipes(recipe, models), {name: _usual(model) for name, model in models.items()}

    async def cost(job: Job) -> Cost:
        try:
            own = recipes.named(job.recipe)
            state = JobState(job, own, own.tasks_of(job), recipes.planner(own), Span.of(job), batch=0)
            read_job(state, models)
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


def _usual(model: Model) -> Model:
    if model.has_tokenizer:
        return model
    warn(f"the tokenizer of {model.name} is not at hand, so {_BYTES_A_TOKEN} bytes of text count as a token")
    return replace(model, count_tokens=lambda text: math.ceil(len(text.encode()) / _BYTES_A_TOKEN))


async def _open(whole: JobState, pool: DecoderPool, models: Mapping[str, Model]) -> Cost:
    """Of a long clip only a few windows are decoded, which stand for the rest.

    A `when` that tests a model's answer is taken to hold.
    """
    cost, measured = Cost(), list[Measurements]()
    if not (needs_frames(whole) or any(task.hears for task in whole.tasks.values())):
        _add_requests(cost, whole, to_run(whole, whole.tasks), models)
        return cost
    decoded = await pool.decode(whole.job.url, whole.span, whole.planner)
    whole.measurements = decoded.measurements if isinstance(decoded, Clip) else None
    tasks = to_run(whole, whole.tasks)

    def add(own: Mapping[str, Task], clip: Clip, times: float) -> None:
        cost.seconds += times * clip.duration
        if any(task.models.get(MAIN) for task in own.values()):
            cost.pixels += times * math.prod(clip.others.get(MAIN, clip).pixels.shape[:3])
        _add_requests(cost, whole, own, models, clip, times)
        measured.extend([clip.measurements] if clip.measurements else [])

    if isinstance(decoded, Split):
        count = len(decoded.windows)
        opened = decoded.windows[:: math.ceil(count / _WINDOWS_OPENED)]
        for part in (whole.for_window(window, tasks) for window in opened):
            clip = await pool.decode(whole.job.url, part.span, part.planner)
            assert isinstance(clip, Clip)
            add(part.tasks, clip, count / len(opened))
        _add_requests(cost, whole, {name: task for name, task in tasks.items() if name not in part.tasks}, models)
        for name, task in part.tasks.items():
            if task.kind.summarises:
                model = models[task.writer]
                answer = _answer(whole, name, model)
                cost.prompt_tokens[task.writer] += model.count_tokens(task.kind.summary_text([])) + count * answer
                cost.completion_tokens[task.writer] += answer
    else:
        add(tasks, decoded, 1)
    rule = first_match(whole.recipe.skip, join_measurements(measured)) if measured else None
    return Cost(seconds=cost.seconds, skipped=rule) if rule else cost


def _video_tokens(clip: Clip, model: Model) -> int:
    """A family reckons a token for each byte of a time stamp."""
    count, height, width = map(int, clip.pixels.shape[:3])
    spare = math.ceil(count / model.family.group) * (len(_TIME_STAMP) - model.count_tokens(_TIME_STAMP))
    return model.family.video_tokens(count, width, height, clip.duration) - spare


def _add_requests(
    cost: Cost,
    state: JobState,
    tasks: Mapping[str, Task],
    models: Mapping[str, Model],
    clip: Clip | None = None,
    times: float = 1,
) -> None:
    def video(name: str) -> int:
        return _video_tokens(clip.others.get(name, clip), models[name]) if clip else 0

    seeing: Counter[str] = Counter()  # requests with the frames, by model
    for name, task in tasks.items():
        cost.asks_named_model |= bool(task.models.keys() - {MAIN})
        if task.kind.asks:
            model = models[task.writer]
            read = sum(_answer(state, earlier, model) for earlier in task.reads)
            prompt = _TEMPLATE_TOKENS + model.count_tokens(state.with_context(task.text)) + read
            cost.prompt_tokens[task.writer] += times * (prompt + video(task.writer) * task.kind.sees_video)
            cost.completion_tokens[task.writer] += times * _answer(state, name, model)
            seeing[task.writer] += task.kind.sees_video
        if task.verify and task.checker:
            model, given = models[task.checker], state.given.get(name)
            answer = _answer(state, name, model)
            question = _TEMPLATE_TOKENS + model.count_tokens(task.verify.question_for(""))
            if task.verifies_events:  # Between them they show about all the frames, and none from the cache.
                claims, frames = math.ceil(answer / _JSON_ANSWER_TOKENS), video(task.checker)
            else:
                claims = len(sentences(given.value)) if given else math.ceil(answer / _SENTENCE_TOKENS)
                frames = claims * video(task.checker)
                seeing[task.checker] += claims
            cost.prompt_tokens[task.checker] += times * (claims * question + frames + answer)
            cost.completion_tokens[task.checker] += times * claims
    if seeing[MAIN]:
        cost.video_tokens += times * video(MAIN)
        cost.cached_tokens += times * video(MAIN) * (seeing[MAIN] - 1)


def _answer(state: JobState, name: str, model: Model) -> int:
    """How long a task's answer is taken to be."""
    if name in state.answers:
        return model.count_tokens(quote_answer(name, state.inputs_of("")[name]))
    task = state.tasks[name]
    if name in state.given:
        return model.count_tokens(str(state.given[name].value))
    usual = _TEXT_ANSWER_TOKENS if task.answer_schema is None or task.kind.timed else _JSON_ANSWER_TOKENS
    return min(max(usual, task.generation.min_tokens), task.generation.max_tokens)
