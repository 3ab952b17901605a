"""A failure: why a job has no result."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field

from clipmill.errors import JobError
from clipmill.redact import redact_url
from clipmill.schema.job import Job
from clipmill.schema.result import OpenModel, Result


class Diagnosis(OpenModel):
    """Why a job failed."""

    code: str = Field(description="An open set.")
    message: str
    stage: str | None = None
    task: str | None = None
    answer: str | None = Field(default=None, description="The start of a rejected answer.")


class Failure(OpenModel):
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
