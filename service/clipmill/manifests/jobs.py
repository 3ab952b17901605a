"""From one row's cells to its jobs."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from clipmill.errors import Code, JobError, Stage
from clipmill.manifests.cells import fields_of, is_sentence, structured
from clipmill.manifests.columns import ColumnMapping, ManifestColumns
from clipmill.manifests.guesses import suggested_options
from clipmill.manifests.known_forms import adapted
from clipmill.manifests.locations import Locations
from clipmill.manifests.nested import narrowed, values_at
from clipmill.manifests.ranges import RANGE_TARGETS, each_range
from clipmill.manifests.row import Note, Reading, invalid_row
from clipmill.schema.job import Job
from clipmill.schema.parse import job_from_fields

_REMEMBERED = 256


class Unclear(JobError):
    """A row that only an option can make clear. The message ends with the command to run."""


class JobMaker:
    def __init__(
        self, columns: ManifestColumns, locations: Locations, command: Callable[[Sequence[str]], str], note: Note
    ) -> None:
        self.columns = columns
        self._locations, self._command, self._note = locations, command, note
        self._layout = functools.lru_cache(_REMEMBERED)(self._lay_out)
        self._advice: dict[tuple[str, ...], str] = {}

    def readings(self, written: dict[str, Any], decimal_mark: str | None) -> list[Reading]:
        """Raises JobError: a row gives all of its jobs or none."""
        rows = narrowed(adapted(written, self.columns, self._note), self.columns.paths)
        made = [Reading(cells, self._job(fields)) for cells in rows for fields in self._fields(cells, decimal_mark)]
        return list(_with_distinct_ids(made)) if len(made) > 1 else made

    def _fields(self, cells: dict[str, Any], decimal_mark: str | None) -> Iterator[dict[str, Any]]:
        if self.columns.paths:
            cells = cells | self.columns.nested_cells(cells)
        if isinstance(layout := self._layout(tuple(cells)), str):
            raise self._unclear(layout, cells)
        template = self.columns.template
        url = template.fill(lambda name: next(iter(values_at(cells, name)), None)) if template else None
        fields = fields_of(cells, layout, decimal_mark, url)
        if (
            "tasks" in fields
            and is_sentence(cells[name := layout.column_of["tasks"]])
            and not self.columns.is_answered(name)
        ):
            raise self._unclear(f"{name} is {str(cells[name])[:60]!r}, which is no name of a recipe's task", cells)
        if not any(
            name in RANGE_TARGETS or (type(value) is list and name != "tasks") for name, value in fields.items()
        ):
            yield fields
            return
        parallel = [key for name, key in layout.extras.items() if not self.columns.is_answered(name)]
        urls = structured(fields["url"])
        if not urls:
            raise invalid_row("the list of URLs is empty")
        for each in urls if isinstance(urls, list) else [urls]:
            yield from each_range(fields | {"url": each}, layout.column_of, parallel)

    def _job(self, fields: dict[str, Any]) -> Job:
        if isinstance(url := fields["url"], str):
            if "\n" in url:
                raise invalid_row("the url holds a line break")
            fields["url"] = self._locations.locate(url)
        return job_from_fields(fields)

    def _lay_out(self, columns: tuple[str, ...]) -> ColumnMapping | str:
        """The layout, or why there is none."""
        try:
            layout = self.columns.layout(columns)
        except JobError as error:
            return error.message
        if layout.extras:
            self._note(f"kept as metadata: {', '.join(map(repr, layout.extras))}")
        return layout

    def _unclear(self, why: str, cells: dict[str, Any]) -> Unclear:
        """Rows with the same columns get the advice of the first."""
        if (advice := self._advice.get(names := tuple(cells))) is None:
            options = suggested_options(cells, self.columns)
            advice = self._command(options) if options else ""
            if len(self._advice) < _REMEMBERED:
                self._advice[names] = advice
        error = Unclear(Code.INVALID_JOB, Stage.PARSE, why)
        error.message += advice  # A command is of no use once it is cut to the length of a message.
        return error


def _with_distinct_ids(readings: Sequence[Reading]) -> Iterator[Reading]:
    """One row may give one `job_id` to all its ranges, or describe one range twice."""
    counts = Counter[str]()
    for cells, job in readings:
        counts[job_id := job.id] += 1
        yield Reading(
            cells, job if counts[job_id] == 1 else job.model_copy(update={"job_id": f"{job_id}-{counts[job_id]}"})
        )
