"""Decide what each column means: a field of the job, or metadata. A doubtful one is asked about."""

import difflib
import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from clipmill.errors import ConfigError
from clipmill.manifests.row import invalid_row
from clipmill.messages import V1_JOB_FIELDS
from clipmill.nearest import unknown
from clipmill.redact import redact_url

_NEAR = 0.8
_UNIT = r"(?:frames?|frm|f|time|timestamp|timecode|tc|ts|t|seconds?|secs?|s|ms|pts|idx|index|offset|pos|at|num|no|id)"
_OF = r"(?:clip|segment|seg|scene|shot|trim|cut|video)?"
_STARTS = re.compile(rf"{_OF}{_UNIT}?(?:start|begin|from|in){_UNIT}*|firstframe|t0|ss|(?:开始|起始|起点).*")
_ENDS = re.compile(rf"{_OF}{_UNIT}?(?:end|stop|finish|until|to|out){_UNIT}*|lastframe|t1|(?:结束|终止|截止|终点).*")
_SPANS = re.compile(rf"{_OF}(?:frames?|time)?(?:range|span|interval)")
_LENGTHS = re.compile(rf"{_OF}(?:duration|length|numframes|nframes|framecount|frames|时长){_UNIT}*")


def _plain(name: str) -> str:
    """`Start Frame`, `start-frame` and `startFrame` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


_FIELDS = {_plain(field): field for field in V1_JOB_FIELDS} | {"runtypes": "tasks"}


class ColumnMapping(NamedTuple):
    fields: dict[str, str]
    """The job's field, by column."""
    extras: dict[str, str]
    """The key in the job's metadata, by column."""


class ManifestColumns:
    """`answers` holds the user's `--column NAME=FIELD` options."""

    def __init__(self, answers: Sequence[str] = ()) -> None:
        self._answers: dict[str, str] = {}
        for answer in answers:
            name, equals, field = answer.rpartition("=")
            if not equals:
                raise ConfigError(f"--column {answer}: write NAME=FIELD, such as start=start_frame or start=metadata")
            if _plain(field) not in _FIELDS:
                raise ConfigError(f"--column {answer}: {unknown('field', field, V1_JOB_FIELDS)}")
            self._answers[_plain(name)] = _FIELDS[_plain(field)]

    def field_of(self, column: str) -> str | None:
        """None for a column that goes into the metadata."""
        name = _plain(column)
        if name in self._answers and name != "metadata":
            return None if self._answers[name] == "metadata" else self._answers[name]
        return _FIELDS.get(name)

    def layout(self, columns: Sequence[str]) -> ColumnMapping:
        """Raises JobError unless every column's meaning is plain."""
        fields = {column: field for column in columns if (field := self.field_of(column))}
        extras = {column: column.removeprefix("metadata.") for column in columns if column not in fields}
        for meanings in (fields, extras):
            _refuse_repeats([(column, meanings[column]) for column in columns if column in meanings])
        if "url" not in fields.values():
            names = ", ".join(repr(redact_url(column)[:40]) for column in columns[:12]) or "none"
            raise invalid_row(f"there is no `url` (the columns are {names}); name it with --column NAME=url")
        unanswered = [name for name, key in extras.items() if name == key and _plain(name) not in self._answers]
        if doubts := [doubt for column in unanswered if (doubt := _doubt(column, fields))]:
            raise invalid_row(". ".join(doubts))
        return ColumnMapping(fields, extras)


def _refuse_repeats(meanings: Sequence[tuple[str, str]]) -> None:
    seen: dict[str, str] = {}
    for column, meaning in meanings:
        if meaning in seen:
            raise invalid_row(
                f"the columns {seen[meaning]!r} and {column!r} both give `{meaning}`; rename or remove one"
            )
        seen[meaning] = column


def _doubt(column: str, fields: Mapping[str, str]) -> str | None:
    name = _plain(column)
    keep = f"--column {shlex.quote(f'{column}=metadata')}"

    def use(field: str) -> str:
        return f"--column {shlex.quote(f'{column}={field}')}"

    for end, pattern in (("start", _STARTS), ("end", _ENDS)):
        if pattern.fullmatch(name):
            return f"{column!r} looks like a range: give {use(f'{end}_frame')}, {use(f'{end}_seconds')} or {keep}"
    if near := difflib.get_close_matches(name, _FIELDS, n=1, cutoff=_NEAR):
        field = _FIELDS[near[0]]
        return f"{column!r} is close to the field `{field}`: rename it, or give {use(field)} or {keep}"
    ends = {field.partition("_")[0] for field in fields.values()}
    if _SPANS.fullmatch(name) or (_LENGTHS.fullmatch(name) and "start" in ends and "end" not in ends):
        return f"{column!r} looks like a range: write its ends as start_frame and end_frame, or give {keep}"
    return None
