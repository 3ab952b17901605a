"""A job: one clip to label, and its default id."""

import hashlib
import math
from typing import Annotated, Any, Literal, Self

import rfc8785
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticSerializationError, to_jsonable_python

from clipmill.nearest import unknown
from clipmill.redact import identity_url

MAX_NESTING = 64
# A result holds its answers beside these. A new name here would refuse a stored recipe that has such a task.
RESERVED_NAMES = frozenset({
    "schema_version", "url", "start_frame", "end_frame", "start_seconds", "end_seconds", "tasks", "run_types", "job_id",
    "metadata", "details", "error", "partial_answers",
})  # fmt: skip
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
    answers: dict[str, Any] | None = Field(
        default=None, description="What the clip has from an earlier pass, by task. The result does not repeat them."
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
