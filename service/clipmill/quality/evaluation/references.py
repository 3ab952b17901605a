"""Read the user's reference labels, from JSON Lines or CSV. One wrong row stops the reading: it would skew a score."""

import difflib
import io
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from clipmill.errors import ConfigError, JobError
from clipmill.manifests.cells import fields_of, structured, trimmed
from clipmill.manifests.json_rows import json_rows
from clipmill.manifests.row import ColumnMapping, Note, RawRow, invalid_row
from clipmill.manifests.table_rows import possible_headers, table_rows
from clipmill.quality.evaluation.answers import levelled, wordings, words_of
from clipmill.quality.evaluation.events import Event
from clipmill.redact import redact_url
from clipmill.schema.parse import explain, job_from_fields
from clipmill.text import open_text

_CLIP = ("url", "start_frame", "end_frame", "start_seconds", "end_seconds", "tasks")
_LABELS = (
    "category", "must_mention", "must_not_mention", "right_answers", "wrong_answers", "false_sentences", "events",
)  # fmt: skip
_SAMPLING = ("picked_as_example", "drawn_from")
_FIELDS = {
    name.replace("_", ""): name for name in ("schema_version", "job_id", "task", *_CLIP, *_LABELS, *_SAMPLING)
} | {
    "primarycategory": "category",
    "runtypes": "tasks",
}
# How pandas, R and databases write a missing value. `none` is left out, since it is a likely category.
_MISSING = frozenset({"", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "\\N"})
_BETWEEN_FACTS = re.compile(r"[;；，、\n]|,(?!\d{3}\b)")
_TIMED = re.compile(r"""["']start\w*["']\s*:|\A\s*\[\]\s*\Z""")
_BOOLEAN = TypeAdapter(bool)
_UNDECODED = re.compile("[\ud800-\udfff]")


class _StatedEvent(BaseModel, coerce_numbers_to_str=True):
    start_seconds: float = Field(ge=0, allow_inf_nan=False)
    end_seconds: float = Field(allow_inf_nan=False)
    text: str | None = None


@dataclass(frozen=True)
class Reference:
    """What is true of one clip, which is named by `job_id` or else by `url` and its range."""

    line: int = field(compare=False)
    job_id: str | None = None
    url: str | None = None
    start_frame: int | None = None
    end_frame: int | None = None
    task: str | None = None
    category: str | None = None
    must_mention: tuple[str, ...] = ()
    must_not_mention: tuple[str, ...] = ()
    right_answers: tuple[str, ...] = ()
    wrong_answers: tuple[str, ...] = ()
    false_sentences: tuple[str, ...] = ()
    events: tuple[Event, ...] | None = None
    """Empty if the clip has none."""
    picked_as_example: bool = False
    """Whether the clip was chosen otherwise than at random."""
    drawn_from: tuple[str, ...] = ()
    """The selection flags of the report that it was drawn for."""

    @property
    def has_facts(self) -> bool:
        return bool(self.must_mention or self.must_not_mention)

    @property
    def has_verdicts(self) -> bool:
        return bool(self.right_answers or self.wrong_answers or self.false_sentences)

    @property
    def clip(self) -> str:
        ends = ["" if frame is None else str(frame) for frame in (self.start_frame, self.end_frame)]
        return self.job_id or f"{self.url}{' frames ' + '-'.join(ends) if any(ends) else ''}"


def read_references(path: Path, encoding: str | None, note: Note) -> list[Reference]:
    """Raises ConfigError, naming the line."""
    notes: list[str] = []
    try:
        if path.exists() and not path.is_file():
            raise ConfigError("it is not a plain file; save the references in one, and name that")
        with open_text(path, encoding, notes.append) as file:
            references = _gather([*_rows(file.read(), notes.append)], notes.append)
    except (ConfigError, OSError, EOFError, UnicodeError, zlib.error) as error:
        raise ConfigError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    finally:
        for text in dict.fromkeys(notes):
            note(f"{path}: {text}")
    return references


def _gather(rows: Sequence[RawRow], note: Note) -> list[Reference]:
    references: dict[tuple[str, str | None], Reference] = {}
    blank, fields = 0, _fields_of(rows)
    for number, cells, _ in rows:
        try:
            if isinstance(cells, JobError):
                raise cells
            reference = _reference(number, _known(cells, fields, note))
        except JobError as error:
            raise ConfigError(f"line {number}: {error}") from None
        if not (reference.category or reference.has_facts or reference.has_verdicts or reference.events is not None):
            blank += 1
        elif (first := references.setdefault((reference.clip, reference.task), reference)) != reference:
            raise ConfigError(f"lines {first.line} and {number} say different things of {first.clip!r}; merge them")
        elif first is not reference:
            note(f"line {number} repeats line {first.line}, and counts once")
    if not references:
        raise ConfigError(f"no row has a label; give at least one of {', '.join(_LABELS)}")
    if blank:
        note(f"rows with no label, which are not scored: {blank:,}")
    return list(references.values())


def _rows(text: str, note: Note) -> Iterator[RawRow]:
    lines = text.split("\n")
    if rows := json_rows(lines[:50], io.StringIO(text), note):
        return rows
    for number, line in enumerate(lines[:50], 1):
        for header in possible_headers(number, line):
            if len(header.names) > 1 and {"job_id", "url"} & {_FIELDS.get(_plain(name)) for name in header.names}:
                return table_rows(io.StringIO(text), header, note)
    raise ConfigError("it is neither JSON Lines nor a table with a header such as job_id,category,must_mention")


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, words_of(name)))


def _fields_of(rows: Sequence[RawRow]) -> Mapping[str, str]:
    """A file from before version 4 may have a column `event` or `events` of its own, which holds no times."""
    cells = (pair for _, row, _ in rows if not isinstance(row, JobError) for pair in row.items())
    timed = any("event" in column.lower() and _TIMED.search(str(cell)) for column, cell in cells)
    return {plain: name for plain, name in _FIELDS.items() if timed or name != "events"}


def _known(cells: Mapping[str, Any], fields: Mapping[str, str], note: Note) -> dict[str, Any]:
    """The cells that are filled in, by field."""
    known: dict[str, Any] = {}
    for column, cell in cells.items():
        if name := fields.get(_plain(column)):
            if name in known:
                raise invalid_row(f"two columns give `{name}`; remove one")
            if _UNDECODED.search(str(cell)):
                raise invalid_row("it holds bytes that are not in the file's encoding; mend them, or give --encoding")
            known[name] = trimmed(cell) if isinstance(cell, str) else cell
        elif near := difflib.get_close_matches(_plain(column), fields, n=1, cutoff=0.8):
            raise invalid_row(f"{column[:80]!r} is close to the field `{_FIELDS[near[0]]}`; rename it")
        else:
            note(f"the column {column[:80]!r} is not used")
    return {name: cell for name, cell in known.items() if cell is not None and str(cell) not in _MISSING}


def _reference(line: int, cells: dict[str, Any]) -> Reference:
    if (version := str(cells.get("schema_version", 1))).removesuffix(".0") not in ("1", "2", "3", "4"):
        raise invalid_row(f"schema_version is {version[:20]}; this release reads 1 to 4")
    right, wrong = _answers(cells, "right_answers"), _answers(cells, "wrong_answers")
    if both := [answer for answer in right if levelled(answer) in map(levelled, wrong)]:
        raise invalid_row(f"{both[0][:60]!r} is both a right and a wrong answer; remove one")
    return Reference(
        line,
        **_clip(cells),
        task=_name(cells, "task"),
        category=_name(cells, "category"),
        must_mention=_facts(cells, "must_mention"),
        must_not_mention=_facts(cells, "must_not_mention"),
        right_answers=right,
        wrong_answers=wrong,
        false_sentences=_answers(cells, "false_sentences"),
        events=_events(cells),
        picked_as_example=_truth(cells, "picked_as_example"),
        drawn_from=_answers(cells, "drawn_from"),
    )


def _clip(cells: dict[str, Any]) -> dict[str, Any]:
    if "job_id" in cells:
        return {"job_id": _name(cells, "job_id")}
    if "url" not in cells:
        raise invalid_row("it names no clip; give `job_id` or `url`")
    layout = ColumnMapping({name: name for name in _CLIP if name in cells}, {})
    job = job_from_fields(fields_of(cells, layout, decimal_mark=None))
    if job.start_seconds is not None or job.end_seconds is not None:
        # A result states its range in frames alone, but its default id is made of the seconds.
        return {"job_id": job.id}
    return {"url": redact_url(job.url), "start_frame": job.start_frame, "end_frame": job.end_frame}


def _name(cells: dict[str, Any], column: str) -> str | None:
    value = cells.get(column)
    if value is not None and type(value) not in (str, int):
        raise invalid_row(f"`{column}` is {str(value)[:60]}, which is not text")
    return None if value is None else str(value)


def _truth(cells: dict[str, Any], column: str) -> bool:
    try:
        return _BOOLEAN.validate_python(cells.get(column, False))
    except ValidationError:
        raise invalid_row(f"`{column}` is {str(cells[column])[:60]!r}; write true or false") from None


def _answers(cells: dict[str, Any], column: str) -> tuple[str, ...]:
    """A text is one answer, whatever separators it holds."""
    answers = cells.get(column, [])
    if isinstance(answers, str):
        answers = structured(answers) if answers.startswith(('["', "['", "[]")) else [answers]
    if not isinstance(answers, list) or not all(isinstance(answer, str) for answer in answers):
        raise invalid_row(f'`{column}` is neither a text nor a list of texts, such as ["A dog runs."]')
    return tuple(answers)


def _events(cells: dict[str, Any]) -> tuple[Event, ...] | None:
    if "events" not in cells:
        return None
    example = '[{"start_seconds": 0, "end_seconds": 2.5, "text": "reach"}]'
    if not isinstance(listed := structured(cells["events"]), list):
        raise invalid_row(f"`events` is not a list such as {example}")
    events = []
    for number, stated in enumerate(listed, 1):
        try:
            one = _StatedEvent.model_validate(stated)
        except ValidationError as error:
            raise invalid_row(f"event {number}: {explain(error)}; write `events` as {example}") from None
        events.append(event := Event(one.start_seconds, one.end_seconds, trimmed(one.text or "")))
        if event.end_seconds <= event.start_seconds:
            raise invalid_row(f"event {number}, {str(event)[:60]}, does not end after it starts; mend its seconds")
    return tuple(sorted(events))


def _facts(cells: dict[str, Any], column: str) -> tuple[str, ...]:
    facts = cells.get(column, [])
    if isinstance(facts, str):
        facts = structured(facts) if facts.startswith("[") else _BETWEEN_FACTS.split(facts)
    if not isinstance(facts, list) or not all(type(fact) in (str, int) for fact in facts):
        raise invalid_row(
            f'`{column}` is not a list of texts; write ["cup", "red|crimson"], or in a table cup; red|crimson'
        )
    filled = tuple(dict.fromkeys(filter(None, (trimmed(str(fact)) for fact in facts))))
    if empty := [fact for fact in filled if not wordings(fact)]:
        raise invalid_row(f"`{column}` holds {empty[0][:60]!r}, which has no word to look for")
    return filled
