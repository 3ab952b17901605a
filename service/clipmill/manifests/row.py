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


class Reading(NamedTuple):
    """A job, with the cells that it was made of."""

    cells: dict[str, Any]
    job: Job


def invalid_row(message: str) -> JobError:
    return JobError(Code.INVALID_JOB, Stage.PARSE, message)
