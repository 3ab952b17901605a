"""A manifest's rows, before and after they are understood as jobs."""

from collections.abc import Callable
from typing import Any, NamedTuple

from clipmill.errors import Code, JobError, Stage
from clipmill.schema.job import Job

Note = Callable[[str], None]
"""Tells the user what a reader assumed or passed over."""


class RawRow(NamedTuple):
    number: int
    cells: dict[str, Any] | JobError
    """By the file's own column names."""
    text: str | None = None
    """A row of JSON as it was written, which another tool may have sent as a record."""


class Row(NamedTuple):
    number: int
    """The line on which the row starts, from 1. In Parquet or a listing, the row."""
    job: Job | JobError
    text: str | None = None


class ColumnMapping(NamedTuple):
    fields: dict[str, str]
    """The job's field, by column."""
    extras: dict[str, str]
    """The key in the job's metadata, by column."""

    @property
    def column_of(self) -> dict[str, str]:
        return {field: column for column, field in self.fields.items()}


class Unclear(JobError):
    """The row's columns need an option, as do those of every row like it."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.INVALID_JOB, Stage.PARSE, message)


def invalid_row(message: str) -> JobError:
    return JobError(Code.INVALID_JOB, Stage.PARSE, message)
