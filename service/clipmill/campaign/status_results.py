"""What a sample of the results says: their recipes, the clips that rules skipped, and the size of the rest."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import BaseModel, ValidationError

from clipmill.kafka.client.topics import offsets_since, topic_offsets
from clipmill.kafka.counts import sample_records
from clipmill.schema.result import Frames, RecipeName
from clipmill.settings.kafka import KafkaSettings


class _Details(BaseModel):
    frames: Frames
    recipe: RecipeName
    skipped: str | None = None
    submission: str | None = None


class _Result(BaseModel):
    """The little that is needed of a result, which is quicker to read than all of it."""

    details: _Details


@dataclass
class ResultSurvey:
    """Every count is scaled up to all of the results."""

    sampled: bool = False
    results: float = 0
    recipes: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By hash."""
    recipe_names: dict[str, str] = field(default_factory=dict)
    skipped: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    pixels: float = 0
    """Of all the frames that the model saw."""
    times_ms: list[int] = field(default_factory=list)

    def add(self, details: _Details, timestamp_ms: int, weight: float) -> None:
        self.sampled |= weight > 1
        self.results += weight
        self.recipes[details.recipe.hash] += weight
        self.recipe_names[details.recipe.hash] = details.recipe.name
        if details.skipped:
            self.skipped[details.skipped] += weight
        else:
            self.pixels += weight * len(details.frames.indices) * details.frames.width * details.frames.height
        self.times_ms.append(timestamp_ms)


def survey_results(settings: KafkaSettings, since_ms: int | None = None, submission: str | None = None) -> ResultSurvey:
    topic, survey = settings.results_topic, ResultSurvey()
    offsets = topic_offsets(settings, topic) if since_ms is None else offsets_since(settings, topic, since_ms)
    for record, weight in sample_records(settings, topic, offsets):
        with suppress(ValidationError):  # `export` and `reconcile` name a stray record.
            details = _Result.model_validate_json(record.value or b"").details
            if submission in (None, details.submission):
                survey.add(details, record.timestamp_ms, weight)
    return survey
