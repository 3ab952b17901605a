"""Write the selected outcomes as one file."""

from enum import StrEnum
from typing import Any

from pydantic_core import from_json

from clipmill.labels.columns import ExportColumns
from clipmill.labels.filters import Filters
from clipmill.labels.recipe_columns import recipe_columns
from clipmill.labels.selection import Tally, select
from clipmill.labels.writers import write_csv, write_parquet
from clipmill.progress import counted
from clipmill.settings import Settings
from clipmill.storage.output import Location


class ExportFormat(StrEnum):
    PARQUET = "parquet"
    JSONL = "jsonl"
    CSV = "csv"


def export(
    source: str | None,
    out: Location,
    form: ExportFormat,
    settings: Settings,
    filters: Filters,
    *,
    latest: bool = False,
    dead_letters: bool = False,
) -> Tally:
    """See `select`."""
    columns = ExportColumns()

    def learn(row: dict[str, Any]) -> None:
        if form is not ExportFormat.JSONL:
            columns.learn(_tabular(row))

    out.check_writable()
    with (
        out.writing() as partial,
        select(source, settings, filters, latest=latest, dead_letters=dead_letters, on_row=learn) as selection,
    ):
        if form is ExportFormat.PARQUET:
            for recipe in selection.recipes().values():
                columns.expect(recipe_columns(recipe))
        values = counted(selection.values(), "writing", selection.tally.chosen)
        if form is ExportFormat.JSONL:
            with partial.open("wb") as file:
                # JSON holds a line break only as white space.
                file.writelines(value.replace(b"\n", b"") + b"\n" for value in values)
        else:
            write = write_parquet if form is ExportFormat.PARQUET else write_csv
            write(partial, (_tabular(from_json(value)) for value in values), columns)
    return selection.tally


def _tabular(row: dict[str, Any]) -> dict[str, Any]:
    """In a table, partial answers go in the same columns as whole ones."""
    if "error" not in row:
        return row
    answers: dict[str, Any] = row.get("partial_answers", {})
    return answers | {name: value for name, value in row.items() if name != "partial_answers"}
