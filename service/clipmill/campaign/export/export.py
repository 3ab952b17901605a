"""Read the outcomes once, keep the latest of each, and write them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from clipmill.campaign.export.columns import ExportColumns
from clipmill.campaign.export.filters import Filters
from clipmill.campaign.export.writers import write_csv, write_parquet
from clipmill.campaign.scratch import scratch_space
from clipmill.errors import JobError
from clipmill.kafka import DeadLetter, read_dead_letters
from clipmill.kafka.results import read_results
from clipmill.messages import parse_job
from clipmill.progress import counted
from clipmill.settings.kafka import KafkaSettings
from clipmill.storage.atomic import whole_file

# A labeller is a recipe with a model. A dead letter has none, and counts only if its job has no result.
_LATEST = """
    WITH ranked AS NOT MATERIALIZED (
        SELECT *, (timestamp_ms::HUGEINT * 1_000_000_000_000) + position AS rank FROM outcomes
    )
    SELECT arg_max(position, rank) FROM ranked
    WHERE labeller IS NOT NULL GROUP BY job_id, labeller
    UNION ALL
    SELECT arg_max(position, rank) FROM ranked
    ANTI JOIN (SELECT job_id FROM outcomes WHERE labeller IS NOT NULL) USING (job_id)
    WHERE labeller IS NULL GROUP BY job_id
"""


class Format(StrEnum):
    PARQUET = "parquet"
    JSONL = "jsonl"
    CSV = "csv"


@dataclass(frozen=True)
class Tally:
    written: int
    superseded: int
    filtered: int


def export(settings: KafkaSettings, path: Path, form: Format, filters: Filters, *, dead_letters: bool = False) -> Tally:
    """The filters see only what is latest: an old `human` does not stand in for a new `unsafe`."""
    columns = ExportColumns()
    labellers: dict[tuple[str | None, ...], int] = {}

    def stored(row: dict[str, Any], answers: dict[str, Any], value: bytes) -> bytes | None:
        if not filters.passes(row, answers.values()):
            return None
        if form is not Format.JSONL:
            columns.learn(_tabular(row))
        return value

    def outcomes() -> Iterator[tuple[Any, ...]]:
        for record, result in counted(read_results(settings), "reading results"):
            recipe, model = result.details.recipe, result.details.model
            labeller = labellers.setdefault((recipe.name, recipe.hash, model.name, model.revision), len(labellers))
            value = record.value or b""
            row = from_json(value)
            yield result.job_id, labeller, record.timestamp_ms, stored(row, result.answers, value)
        for letter in counted(read_dead_letters(settings) if dead_letters else [], "reading dead letters"):
            row = _letter_row(letter)
            answers = letter.failure.partial_answers or {}
            yield letter.failure.job_id, None, letter.record.timestamp_ms, stored(row, answers, to_json(row))

    with whole_file(path) as partial, scratch_space() as scratch:
        count = scratch.store("outcomes", outcomes(), job_id=str, labeller=int, timestamp_ms=int, value=bytes)
        latest = scratch.mask("outcomes", _LATEST)
        chosen = latest & scratch.mask("outcomes", "SELECT position FROM outcomes WHERE value IS NOT NULL")
        kept, written = int(latest.sum()), int(chosen.sum())
        values = counted((value for (value,) in scratch.rows("outcomes", chosen, "value")), "writing", written)
        if form is Format.JSONL:
            with partial.open("wb") as file:
                # JSON holds a line break only as white space.
                file.writelines(value.replace(b"\n", b"") + b"\n" for value in values)
        else:
            write = write_parquet if form is Format.PARQUET else write_csv
            write(partial, (_tabular(from_json(value)) for value in values), columns)
    return Tally(written=written, superseded=count - kept, filtered=kept - written)


def _letter_row(letter: DeadLetter) -> dict[str, Any]:
    """The failure, with the job's range and metadata as they were submitted."""
    row = letter.failure.model_dump(mode="json", exclude_none=True)
    with suppress(JobError):
        row |= parse_job(letter.record.value).model_dump(exclude={"url", "job_id", "tasks"}, exclude_none=True)
    return row


def _tabular(row: dict[str, Any]) -> dict[str, Any]:
    """In a table, partial answers go in the same columns as whole ones."""
    if "error" not in row:
        return row
    answers: dict[str, Any] = row.get("partial_answers", {})
    return answers | {name: value for name, value in row.items() if name != "partial_answers"}
