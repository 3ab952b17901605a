"""A result: what one job gave."""

import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class OpenModel(BaseModel):
    """Keeps the keys that a later release may add."""

    model_config = ConfigDict(extra="allow")


class Frames(OpenModel):
    """What the model saw. Empty, with a size of 0, if the job fetched no video."""

    indices: list[int] = Field(description="Frame numbers, from the start of the video.")
    seconds: list[float] = Field(description="Each frame's time, from the start of the clip.")
    width: int
    height: int


class WindowResult(OpenModel):
    """One timed part of a clip that was too long to be seen whole."""

    start_frame: int
    end_frame: int
    start_seconds: float = Field(description="From the start of the clip.")
    end_seconds: float
    answers: dict[str, Any] = Field(description="This window's answers, by task.")


class ModelName(OpenModel):
    name: str
    revision: str | None = Field(default=None, description="Null where a remote engine does not say.")


class RecipeName(OpenModel):
    name: str
    hash: str


class Source(OpenModel):
    """The Kafka record that held the job."""

    topic: str
    partition: int
    offset: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}"


class VideoInfo(OpenModel):
    """The source video, and the clip's place in it."""

    width: int = Field(description="As displayed: upright, with square pixels.")
    height: int
    fps: float
    codec: str
    start_seconds: float = Field(description="From the video's first frame.")
    end_seconds: float = Field(description="Exclusive.")


class Measurements(OpenModel):
    """Taken from the sampled frames. Each number is from 0 to 1, whatever the frame size."""

    black_share: float = Field(description="The share of frames that are black.")
    still_share: float = Field(description="The share of frames that do not differ from the one before.")
    border_share: float = Field(description="The share of the picture that is black borders.")
    motion: float = Field(description="How much the picture changes between frames.")
    sharpness: float
    brightness: float
    hash: str = Field(description="A perceptual hash, in hexadecimal. Near-duplicates differ in few bits.")


def _omitted_if_empty(description: str, default: Any = None) -> Any:
    """A result that lacks a later key is written back as it was."""
    return Field(default=default, description=description, exclude_if=lambda value: not value)


class CheckedClaim(OpenModel):
    text: str = Field(description="As it was first written.")
    support: float = Field(description="The probability that the model gives to its being true of the video.")
    sentence: str | None = _omitted_if_empty("With `claims: facts`, the sentence of the answer that the fact is from.")
    window: int | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="Its place in `details.windows`, if it is from a window's answer.",
    )
    start_seconds: float | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="If it is from an event, the seconds of the clip whose frames it was checked against.",
    )
    end_seconds: float | None = Field(default=None, exclude_if=lambda value: value is None)


class AnswerOrigin(OpenModel):
    """The result that an answer came from."""

    recipe: RecipeName
    model: ModelName
    labelled_at: str | None = None


class Details(OpenModel):
    """All that the service adds to the answers."""

    frames: Frames
    flags: list[str] = Field(default=[], description="Doubts about the clip or the answers. An open set.")
    confidence: dict[str, float] = Field(default={}, description="The probability of the chosen category, by task.")
    usage: dict[str, int] = Field(
        default={}, description="`prompt_tokens`, `cached_tokens`, `completion_tokens` and `requests`, over all tasks."
    )
    timings: dict[str, float] = Field(
        default={}, description="Seconds spent in `queue`, `fetch`, `decode`, `render` and `engine`, and the `total`."
    )
    model: ModelName
    models: dict[str, ModelName] = _omitted_if_empty("Each named model that the job asked, by that name.", {})
    written_by: dict[str, str] = _omitted_if_empty(
        "The model that wrote the answer, for each task that has `model` or `verify`.", {}
    )
    embedded_by: dict[str, ModelName] = _omitted_if_empty("The model that made the vector, for each `embed` task.", {})
    scores: dict[str, dict[str, float]] = _omitted_if_empty("The probability for each pair of texts, by task.", {})
    checked_by: dict[str, str] = _omitted_if_empty("The model that checked the claims, by task.", {})
    checked_text: dict[str, str] = _omitted_if_empty("The SHA-256 of each text that was only checked, by task.", {})
    recipe: RecipeName
    source: Source | None = Field(default=None, description="Null when the job did not come from Kafka.")
    windows: list[WindowResult] = Field(default=[], description="Empty unless the clip was split.")
    video: VideoInfo | None = _omitted_if_empty("The source video, and the clip's place in it.")
    measurements: Measurements | None = _omitted_if_empty("Taken from the sampled frames.")
    claims: dict[str, list[CheckedClaim]] = _omitted_if_empty("The claims of each verified answer, by task.", {})
    answer_flags: dict[str, list[str]] = _omitted_if_empty("Those of `flags` that are about an answer, by task.", {})
    omitted: dict[str, int] = _omitted_if_empty(
        "How many `frames`, `claims` and `window_answers` were left out, so that the result fits its topic.", {}
    )
    skipped: str | None = _omitted_if_empty("The recipe's `skip` rule that matched. Such a result has no answers.")
    labelled_at: str | None = _omitted_if_empty("An ISO 8601 time in UTC.")
    submission: str | None = _omitted_if_empty("The name of the submission that held the job.")
    origin: dict[str, AnswerOrigin] = _omitted_if_empty("By task, in a row made from several results.", {})


class Result(OpenModel):
    """A labelled clip. Each answer stands under its task's name, beside the fields below."""

    schema_version: Literal[1] = 1
    job_id: str
    url: str = Field(description="The job's URL, less credentials.")
    start_frame: int
    end_frame: int = Field(description="Inclusive.")
    metadata: dict[str, Any] | None = None
    details: Details

    @property
    def answers(self) -> dict[str, Any]:
        """The answers, by task."""
        return dict(self.model_extra or {})

    def to_json(self) -> bytes:
        """The result as one line of JSON, with the details last."""
        fields = self.model_dump(mode="json")
        fields["details"] = fields.pop("details")
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()


class SplitResult(OpenModel):
    """A video that the splitter has cut into shots. Their jobs were committed together with this."""

    schema_version: Literal[1] = 1
    job_id: str
    url: str = Field(description="The video's URL, less credentials.")
    shots: list[str] = Field(description="The id of each shot's job, in time order.")
    seconds: dict[str, float] = Field(description="The video's length: `kept`, `too_short`, `transition` and `black`.")
    source: Source | None = None
    submission: str | None = None

    def to_json(self) -> bytes:
        return self.model_dump_json().encode()
