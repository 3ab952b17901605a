"""The messages that cross the wire: a job goes in, and a result or a failure comes out."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import rfc8785
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticSerializationError, to_jsonable_python

from clipmill.errors import Code, JobError, Stage
from clipmill.nearest import unknown
from clipmill.redact import identity_url, redact_url

MAX_NESTING = 64
# These two never grow. A new name would refuse a released recipe's task, or take over a released manifest's column.
V1_JOB_FIELDS = (
    "schema_version", "url", "start_frame", "end_frame", "start_seconds", "end_seconds", "tasks", "job_id", "metadata",
)  # fmt: skip
RESERVED_NAMES = frozenset({*V1_JOB_FIELDS, "run_types", "details", "error", "partial_answers"})
_MAX_EXACT_INTEGER = 2**53 - 1


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Frame = Annotated[int, Field(strict=True, ge=0, le=_MAX_EXACT_INTEGER), BeforeValidator(_whole)]
_Seconds = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]
_Name = Annotated[str, Field(strict=True, min_length=1, max_length=1024)]


class Job(BaseModel):
    """One clip to label: a video, and optionally a range in frames or in seconds."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    schema_version: Literal[1] = 1
    url: str = Field(
        strict=True, min_length=1, max_length=16384, repr=False, description="A local path, or a URL of the video."
    )
    start_frame: _Frame | None = Field(default=None, description="The first frame, counted from 0 in display order.")
    end_frame: _Frame | None = Field(default=None, description="The last frame, inclusive.")
    start_seconds: _Seconds | None = Field(default=None, description="The start, in seconds from the first frame.")
    end_seconds: _Seconds | None = Field(default=None, description="The end in seconds, exclusive.")
    tasks: Annotated[list[_Name], Field(min_length=1)] | None = Field(
        default=None, description="The tasks to run. The default is every task of the worker's recipe."
    )
    job_id: _Name | None = Field(default=None, description="The default is a hash of the URL, range and tasks.")
    metadata: dict[str, Any] | None = Field(default=None, description="Comes back unchanged in the result.")
    recipe: _Name | None = Field(
        default=None,
        description="A built-in recipe's name, or a published one's name or hash. The default is the worker's recipe.",
    )

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        if "run_types" in fields:
            if "tasks" in fields:
                raise ValueError("give `tasks` or its other name `run_types`, not both")
            fields = {"tasks" if name == "run_types" else name: value for name, value in fields.items()}
        for name in fields:
            if name not in cls.model_fields:
                raise ValueError(unknown("field", name, cls.model_fields) + " (your own fields go in `metadata`)")
        _check_json(fields, depth=0)
        return fields

    @model_validator(mode="after")
    def _one_range(self) -> Self:
        in_frames = self.start_frame is not None or self.end_frame is not None
        if in_frames and (self.start_seconds is not None or self.end_seconds is not None):
            raise ValueError("the range mixes frames with seconds; use one or the other")
        if self.end_frame is not None and self.end_frame < (self.start_frame or 0):
            raise ValueError(f"end_frame {self.end_frame} is before start_frame {self.start_frame}")
        if self.end_seconds is not None and self.end_seconds <= (self.start_seconds or 0):
            raise ValueError(f"end_seconds {self.end_seconds} is not after start_seconds {self.start_seconds or 0}")
        if not self.url.strip() or "\0" in self.url:
            raise ValueError("url is blank or holds a NUL character")
        return self

    @property
    def id(self) -> str:
        """`job_id` if there is one, else the default id."""
        if self.job_id is not None:
            return self.job_id
        tasks = None if self.tasks is None else sorted(self.tasks)
        parts = [identity_url(self.url), self.start_frame, self.end_frame, self.start_seconds, self.end_seconds, tasks]
        return hashlib.sha256(rfc8785.dumps(parts)).hexdigest()[:32]

    def to_json(self) -> bytes:
        """The job as the value of a Kafka record."""
        return self.model_dump_json(exclude_none=True).encode()


def _check_json(value: object, depth: int) -> None:
    """Refuse what could not be written back as it came."""
    if depth > MAX_NESTING:
        raise ValueError(f"the job is nested more than {MAX_NESTING} levels deep")
    if isinstance(value, dict):
        for item in (*value, *value.values()):
            _check_json(item, depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            _check_json(item, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a JSON number; use null for a missing value")
    elif isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError("a string holds half of a surrogate pair, which is not Unicode text") from None
    elif value is not None and not isinstance(value, str | int | float):
        try:
            to_jsonable_python(value)
        except PydanticSerializationError:
            kind = f"{type(value).__module__}.{type(value).__name__}"
            raise ValueError(f"a {kind} is not JSON; convert it with int(), float(), str() or tolist()") from None


def _invalid(message: str) -> JobError:
    return JobError(Code.INVALID_JOB, Stage.PARSE, message)


class DuplicateKey(ValueError):
    pass


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The `object_pairs_hook` for JSON from outside. Parsers with this check built in refuse lone surrogates too."""
    if len(fields := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise DuplicateKey(f"the key {name[:80]!r} appears twice")
    return fields


def parse_job(value: bytes | None) -> Job:
    """Read the value of a record as a job. Whatever the bytes, only JobError is raised."""
    if not value:
        raise _invalid("the record has no value; a job is a JSON object with a `url`")
    if value[0] == 0:  # Schema Registry's header: a zero, and the schema's id in four bytes.
        value = value[5:]
        if not value.lstrip().startswith(b"{"):
            raise _invalid(
                "the job is not JSON: it starts with a zero byte, as Avro and Protobuf from Schema Registry do; "
                "send UTF-8 JSON, plainly or with the JSON Schema serializer"
            )
    try:
        fields = json.loads(value.decode("utf-8-sig"), object_pairs_hook=unique_keys)
    except UnicodeDecodeError as error:
        raise _invalid(f"the job is not UTF-8 (at byte {error.start})") from None
    except DuplicateKey as error:
        raise _invalid(str(error)) from None
    except RecursionError:
        raise _invalid(f"the job is nested more than {MAX_NESTING} levels deep") from None
    except ValueError as error:
        raise _invalid(f"the job is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise _invalid(f"a job is a JSON object with a `url`, not a JSON {type(fields).__name__}")
    return job_from_fields(fields)


def job_from_fields(fields: Mapping[str, Any]) -> Job:
    """Make a job of decoded fields, or raise JobError."""
    version = fields.get("schema_version", 1)
    if isinstance(version, bool) or not isinstance(version, int | float):
        raise _invalid("schema_version must be a number")
    if version != 1:
        message = f"schema_version is {version}; this release reads 1. Upgrade clipmill, or send a version 1 job"
        raise JobError(Code.UNSUPPORTED_VERSION, Stage.PARSE, message)
    try:
        return Job.model_validate(dict(fields))
    except ValidationError as error:
        raise _invalid(explain(error)) from None


def explain(error: ValidationError) -> str:
    """Each mistake with its key and its reason. Values are left out, since they may be secrets."""
    lines = []
    for mistake in error.errors(include_url=False):
        key = ".".join(str(part) for part in mistake["loc"])
        reason = mistake["msg"].removeprefix("Value error, ")
        lines.append(f"{key}: {reason}" if key else reason)
    return "; ".join(lines)


class _Open(BaseModel):
    """Keeps the keys that a later release may add."""

    model_config = ConfigDict(extra="allow")


class Frames(_Open):
    """What the model saw."""

    indices: list[int] = Field(description="Frame numbers, from the start of the video.")
    seconds: list[float] = Field(description="Each frame's time, from the start of the clip.")
    width: int
    height: int


class WindowResult(_Open):
    """One timed part of a clip that was too long to be seen whole."""

    start_frame: int
    end_frame: int
    start_seconds: float = Field(description="From the start of the clip.")
    end_seconds: float
    answers: dict[str, Any] = Field(description="This window's answers, by task.")


class ModelName(_Open):
    name: str
    revision: str | None = Field(description="Null where a remote engine does not say.")


class RecipeName(_Open):
    name: str
    hash: str


class Source(_Open):
    """The Kafka record that held the job."""

    topic: str
    partition: int
    offset: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}"


class VideoInfo(_Open):
    """The source video, and the clip's place in it."""

    width: int = Field(description="As displayed: upright, with square pixels.")
    height: int
    fps: float
    codec: str
    start_seconds: float = Field(description="From the video's first frame.")
    end_seconds: float = Field(description="Exclusive.")


class Measurements(_Open):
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


class CheckedClaim(_Open):
    text: str = Field(description="As it was first written.")
    support: float = Field(description="The probability that the model gives to its being true of the video.")
    sentence: str | None = _omitted_if_empty("With `claims: facts`, the sentence of the answer that the fact is from.")
    window: int | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="Its place in `details.windows`, if it is from a window's answer.",
    )


class Details(_Open):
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
    recipe: RecipeName
    source: Source | None = Field(default=None, description="Null when the job did not come from Kafka.")
    windows: list[WindowResult] = Field(default=[], description="Empty unless the clip was split.")
    video: VideoInfo | None = _omitted_if_empty("The source video, and the clip's place in it.")
    measurements: Measurements | None = _omitted_if_empty("Taken from the sampled frames.")
    claims: dict[str, list[CheckedClaim]] = _omitted_if_empty("The claims of each verified answer, by task.", {})
    skipped: str | None = _omitted_if_empty("The recipe's `skip` rule that matched. Such a result has no answers.")
    labelled_at: str | None = _omitted_if_empty("An ISO 8601 time in UTC.")
    submission: str | None = _omitted_if_empty("The name of the submission that held the job.")


class Result(_Open):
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


class SplitResult(_Open):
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


class Diagnosis(_Open):
    """Why a job failed."""

    code: str = Field(description="An open set.")
    message: str
    stage: str | None = None
    task: str | None = None
    answer: str | None = Field(default=None, description="The start of a rejected answer.")


class Failure(_Open):
    """A job that has no result. `label` prints it, and the worker writes it into a dead letter's headers."""

    schema_version: Literal[1] = 1
    job_id: str
    url: str | None = Field(default=None, description="The job's URL, less credentials, if it could be read.")
    error: Diagnosis
    partial_answers: dict[str, Any] | None = Field(default=None, description="The answers that did pass, by task.")

    @classmethod
    def of(cls, job: Job | str, error: JobError, partial_answers: Mapping[str, Any] | None = None) -> Self:
        """The failure of a job, or of an unreadable record that goes by the given id."""
        return cls(
            job_id=job if isinstance(job, str) else job.id,
            url=None if isinstance(job, str) else redact_url(job.url),
            error=Diagnosis(
                code=error.code, message=error.message, stage=error.stage, task=error.task, answer=error.answer
            ),
            partial_answers=dict(partial_answers) if partial_answers else None,
        )

    def to_json(self) -> bytes:
        """The failure as one line of JSON."""
        return self.model_dump_json(exclude=None if self.partial_answers else {"partial_answers"}).encode()


Outcome = Result | Failure
