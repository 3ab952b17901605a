"""From one row's cells to its jobs."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from clipmill.manifests.cells import fields_of
from clipmill.manifests.columns import ManifestColumns
from clipmill.manifests.known_forms import adapted
from clipmill.manifests.locations import Locations
from clipmill.manifests.nested import values_at
from clipmill.manifests.ranges import RANGE_TARGETS, each_range
from clipmill.manifests.row import ColumnMapping, Note, invalid_row
from clipmill.manifests.unmapped import refuse_unmapped_range
from clipmill.schema.job import Job
from clipmill.schema.parse import job_from_fields


class JobMaker:
    def __init__(self, columns: ManifestColumns, locations: Locations, note: Note) -> None:
        self._columns, self._locations, self._note = columns, locations, note
        self._layout = functools.lru_cache(256)(self._lay_out)

    def jobs(self, written: dict[str, Any], decimal_mark: str | None) -> list[Job]:
        """Raises JobError: a row gives all of its jobs or none."""
        rows = self._columns.narrowed(adapted(written, self._columns, self._note))
        made = [self._job(fields) for cells in rows for fields in self._fields(cells, decimal_mark)]
        return list(_with_distinct_ids(made)) if len(made) > 1 else made

    def _fields(self, cells: dict[str, Any], decimal_mark: str | None) -> Iterator[dict[str, Any]]:
        layout, template = self._layout(tuple(cells)), self._columns.template
        refuse_unmapped_range(cells, layout, self._columns)
        url = template.fill(lambda name: next(iter(values_at(cells, name)), None)) if template else None
        fields = fields_of(cells, layout, decimal_mark, url)
        if fields.keys().isdisjoint(RANGE_TARGETS) and list not in map(type, fields.values()):
            yield fields
            return
        parallel = [key for name, key in layout.extras.items() if not self._columns.is_mapped(name)]
        if (urls := fields["url"]) == []:
            raise invalid_row("the list of URLs is empty")
        for each in urls if isinstance(urls, list) else [urls]:
            yield from each_range(fields | {"url": each}, layout.column_of, parallel)

    def _job(self, fields: dict[str, Any]) -> Job:
        if isinstance(url := fields["url"], str):
            if "\n" in url:
                raise invalid_row("the url holds a line break")
            fields["url"] = self._locations.locate(url)
        return job_from_fields(fields)

    def _lay_out(self, columns: tuple[str, ...]) -> ColumnMapping:
        if (layout := self._columns.layout(columns)).extras:
            self._note(f"kept as metadata: {', '.join(map(repr, layout.extras))[:2000]}")
        return layout


def _with_distinct_ids(jobs: Sequence[Job]) -> Iterator[Job]:
    """One row may give one `job_id` to all its ranges, or describe one range twice."""
    counts = Counter[str]()
    for job in jobs:
        counts[job_id := job.id] += 1
        yield job if counts[job_id] == 1 else job.model_copy(update={"job_id": f"{job_id}-{counts[job_id]}"})
