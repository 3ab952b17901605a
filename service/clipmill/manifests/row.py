"""A manifest's rows, before and after they are understood as jobs."""

from collections.abc import Callable
from typing import Any, NamedTuple

from clipmill.errors import Code, JobError, Stage
from clipmill.schema.job import Job

Note = Callable[[str], None]
"""Tells the user what a reader assumed or passed over."""

MOST_COLUMNS = 4096
LONGEST_CELL = 2 << 20
LONGEST_ROW = 16 << 20
"""Where the end of a row is not found within this many characters, the rest of the file cannot be read."""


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


def too_wide(columns: int) -> str:
    return f"it has {columns:,} columns, and the limit is {MOST_COLUMNS:,}; drop those that you do not need"


def within_limits(raw: RawRow) -> RawRow:
    """The row, or an error in its place."""
    if isinstance(raw.cells, JobError):
        return raw
    if len(raw.cells) > MOST_COLUMNS:
        return RawRow(raw.number, Unclear(too_wide(len(raw.cells))))
    for name, cell in raw.cells.items() if raw.text is None or len(raw.text) > LONGEST_CELL else ():
        if (size := len(str(cell))) > LONGEST_CELL:
            advice = f"and the limit is {LONGEST_CELL:,}; keep it in a file, and put the file's name here"
            return RawRow(raw.number, invalid_row(f"{name[:60]!r} holds {size:,} characters, {advice}"))
    return raw
