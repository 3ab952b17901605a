"""What a manifest would cost, from a sample of its videos and the speed of a worker or of its model."""

import asyncio
import math
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from clipmill.campaign.estimate_jobs import Cost, job_costs
from clipmill.campaign.estimate_speed import benchmark_speed
from clipmill.campaign.status import RATE_SECONDS
from clipmill.campaign.status_results import survey_results
from clipmill.clip import Role
from clipmill.engines.describe import model_files
from clipmill.errors import ClipmillError, ConfigError
from clipmill.kafka import group_members
from clipmill.kafka.job_recipes import JobRecipe
from clipmill.manifests import Manifest
from clipmill.manifests.sample import Sample
from clipmill.manifests.validation import validate
from clipmill.pipeline.gpus import gpus_for
from clipmill.progress import warn
from clipmill.recipes import Recipe, load_recipe
from clipmill.schema.parse import parse_job
from clipmill.scratch import scratch_space
from clipmill.settings import Settings
from clipmill.settings.engine import MAIN
from clipmill.settings.kafka import KafkaSettings

_Z = statistics.NormalDist().inv_cdf(0.975)
_FEWEST_RESULTS = 20
# A real node has other GPUs, weights and videos than the benchmark, which also leaves out the traffic between GPUs.
_BENCHMARK_SPREAD = 1.5


@dataclass(frozen=True)
class Range:
    value: float
    low: float
    high: float

    def __mul__(self, other: Self) -> "Range":
        return Range(self.value * other.value, self.low * other.low, self.high * other.high)


@dataclass(frozen=True)
class Rate:
    clips_per_second: float
    """Of one worker."""
    gpus: int
    workers: int | None = None
    """How many it was measured on. None for a stated rate."""
    pixels: float | None = None
    """Of the frames of their average clip."""
    basis: Literal["stated", "workers", "benchmark"] = "stated"
    benchmark_model: str | None = None


@dataclass(frozen=True)
class Stated:
    """What the user says of one worker, and of the price of a GPU for an hour."""

    clips_per_second: float | None = None
    tokens_per_second: float | None = None
    price: float | None = None


@dataclass(frozen=True)
class Estimate:
    """Each range is the 95% interval of the sample."""

    jobs: int
    wrong_rows: int
    sampled: int
    footage_hours: Range
    unreadable_share: Range
    unreadable_by_code: dict[str, int]
    """In the sample, like the skipped ones."""
    skipped_share: Range
    skipped_by_rule: dict[str, int]
    prompt_tokens: Range
    completion_tokens: Range
    """Of the main model, like the GPU hours."""
    models: dict[str, dict[str, Range]]
    """The `prompt_tokens` and `completion_tokens` of each named model."""
    conditional: list[str]
    """The tasks with a `when`. Where it tests a model's answer, they are counted as if it held."""
    computed_tokens: Range
    """Of prompts and answers, with each video counted once."""
    rate: Rate | None
    gpu_hours: Range | None
    cost: Range | None


def estimate(
    manifest: Manifest, settings: Settings, sample: Sample, recipe: JobRecipe | None, stated: Stated
) -> Estimate:
    own = recipe.recipe if recipe else load_recipe(settings.recipe)
    with scratch_space() as scratch:
        intake = validate(manifest, scratch, prepare=recipe.apply if recipe else None, sample=sample)
        drawn = [parse_job(value) for (value,) in scratch.rows("manifest", intake.jobs, "value")]
    if not drawn:
        raise ConfigError(f"every row of {manifest.name} is wrong; mend them as the lines above say")
    costs, jobs = asyncio.run(job_costs(drawn, own, settings)), len(drawn) + intake.undrawn
    failures = Counter(cost.failure for cost in costs if cost.failure)
    skips = Counter(cost.skipped for cost in costs if cost.skipped)
    tokens = {
        name: {
            "prompt_tokens": total([cost.prompt_tokens[name] for cost in costs], jobs),
            "completion_tokens": total([cost.completion_tokens[name] for cost in costs], jobs),
        }
        for name in (MAIN, *(name for name in own.models if own.role_of(name) is Role.GENERATE))
    }
    rate = _rate(costs, settings, stated, own)
    hours = gpu_hours(costs, jobs, rate) if rate else None
    return Estimate(
        jobs=jobs,
        wrong_rows=intake.wrong,
        sampled=len(costs),
        footage_hours=total([cost.seconds / 3600 for cost in costs], jobs),
        unreadable_share=share(failures.total(), len(costs), jobs),
        unreadable_by_code=dict(failures.most_common()),
        skipped_share=share(skips.total(), len(costs), jobs),
        skipped_by_rule=dict(skips.most_common()),
        **tokens[MAIN],
        models={name: each for name, each in tokens.items() if name != MAIN},
        conditional=[name for name, task in own.tasks.items() if task.when],
        computed_tokens=total([cost.computed_tokens for cost in costs], jobs),
        rate=rate,
        gpu_hours=hours,
        cost=hours * Range(stated.price, stated.price, stated.price) if hours and stated.price else None,
    )


def total(sampled: Sequence[float], population: int) -> Range:
    mean = statistics.fmean(sampled)
    deviation = statistics.stdev(sampled) if len(sampled) > 1 else mean
    margin = _Z * deviation * math.sqrt(1 / len(sampled) - 1 / population)
    return Range(
        mean * population, max(mean * len(sampled), (mean - margin) * population), (mean + margin) * population
    )


def share(found: int, sampled: int, population: int) -> Range:
    """Wilson's interval, which says something also where the sample has none."""
    part, weight = found / sampled, _Z**2 * (1 / sampled - 1 / population)
    margin = math.sqrt(weight * part * (1 - part) + weight**2 / 4)
    return Range(part, *(min(1, max(0, (part + weight / 2 + side) / (1 + weight))) for side in (-margin, margin)))


def gpu_hours(costs: Sequence[Cost], population: int, rate: Rate) -> Range:
    """A clip's time is in proportion to the tokens that it computes. Without a main model, all clips count alike."""
    hours = rate.gpus / rate.clips_per_second / 3600
    if not (usual := _usual_tokens(costs)):
        return total([hours * cost.asks_named_model for cost in costs], population)
    found = total([hours * cost.computed_tokens / usual for cost in costs], population)
    if rate.basis == "benchmark":
        return found * Range(1, 1 / _BENCHMARK_SPREAD, _BENCHMARK_SPREAD)
    if not (rate.pixels and (pixels := sum(cost.pixels for cost in costs))):
        return found
    # The fleet's clips have the same texts and other frames. If decoding holds it back, their size may not count.
    labelled = [cost for cost in costs if cost.computed_tokens]
    video = statistics.fmean(cost.video_tokens for cost in labelled)
    size = usual / (usual + video * (rate.pixels * len(labelled) / pixels - 1))
    return found * Range(size, min(1, size), max(1, size))


def _usual_tokens(costs: Sequence[Cost]) -> float:
    """What a clip computes on average, if it is labelled."""
    return statistics.fmean([cost.computed_tokens for cost in costs if cost.computed_tokens] or [0])


def _rate(costs: Sequence[Cost], settings: Settings, stated: Stated, recipe: Recipe) -> Rate | None:
    engine, usual = settings.engine, _usual_tokens(costs) or 1
    gpus, in_tokens = gpus_for(settings, recipe), recipe.first_model == MAIN
    if stated.clips_per_second:
        return Rate(stated.clips_per_second, gpus)
    if in_tokens and stated.tokens_per_second:
        return Rate(stated.tokens_per_second / usual, gpus)
    if measured := _fleet_rate(settings.kafka, gpus):
        return measured
    if in_tokens and (known := benchmark_speed(engine.model, model_files(engine, download=False).config())):
        return Rate(gpus * known[0] / usual, gpus, basis="benchmark", benchmark_model=known[1])
    return None


def _fleet_rate(settings: KafkaSettings, gpus: int) -> Rate | None:
    try:
        workers = sum(bool(member.partitions) for member in group_members(settings))
        survey = survey_results(settings, int(1000 * (time.time() - RATE_SECONDS)))
    except ClipmillError as error:
        warn(f"the fleet's rate cannot be measured: {error}")
        return None
    labelled, seconds = survey.labelled, survey.seconds
    if not workers or labelled < _FEWEST_RESULTS or not seconds:
        warn(f"the fleet's rate cannot be measured: {workers} workers, {labelled:.0f} results in {RATE_SECONDS} s")
        return None
    return Rate(labelled / seconds / workers, gpus, workers, survey.pixels / labelled, "workers")
