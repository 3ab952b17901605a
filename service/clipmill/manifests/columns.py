"""Decide what each column means: a field of the job, or metadata. A doubtful one is asked about."""

import difflib
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from clipmill.errors import ConfigError
from clipmill.manifests.nested import key_of, plain, values_at
from clipmill.manifests.ranges import PAIRS, RANGE_FIELDS, RANGE_TARGETS
from clipmill.manifests.row import invalid_row
from clipmill.manifests.template import UrlTemplate
from clipmill.nearest import unknown
from clipmill.redact import redact_url
from clipmill.schema.job import V1_JOB_FIELDS

_NEAR = 0.8
_UNIT = r"(?:frames?|frm|f|time|timestamp|timecode|tc|ts|t|seconds?|secs?|s|ms|pts|idx|index|offset|pos|at|num|no|id)"
_OF = r"(?:clip|segment|seg|scene|shot|trim|cut|video)?"
_STARTS = re.compile(rf"{_OF}{_UNIT}?(?:start|begin|from|in){_UNIT}*|firstframe|t0|ss|(?:开始|起始|起点).*")
_ENDS = re.compile(rf"{_OF}{_UNIT}?(?:end|stop|finish|until|to|out){_UNIT}*|lastframe|t1|(?:结束|终止|截止|终点).*")
_SPANS = re.compile(rf"{_OF}(?:frames?|time)?(?:range|span|interval)")
_LENGTHS = re.compile(rf"{_OF}(?:duration|seconds|length|numframes|nframes|framecount|frames|时长){_UNIT}*")
_FIELDS = {plain(field): field for field in V1_JOB_FIELDS} | {"runtypes": "tasks"}
# A column with one of these later names is still metadata, unless an option says otherwise.
_TARGETS = _FIELDS | {plain(target): target for target in ("recipe", *RANGE_TARGETS)}


class ColumnMapping(NamedTuple):
    fields: dict[str, str]
    """The job's field, by column."""
    extras: dict[str, str]
    """The key in the job's metadata, by column."""

    @property
    def column_of(self) -> dict[str, str]:
        return {field: column for column, field in self.fields.items()}


class ManifestColumns:
    """`answers` holds the user's `--column NAME=FIELD` options."""

    def __init__(self, answers: Sequence[str] = (), url_template: str | None = None) -> None:
        self.template = None if url_template is None else UrlTemplate(url_template)
        self.unquotes = ":unquote}" in (url_template or "")
        given: dict[str, tuple[str, str]] = {}
        for answer in answers:
            name, equals, field = answer.rpartition("=")
            if not equals:
                raise ConfigError(f"--column {answer}: write NAME=FIELD, such as start=start_frame or start=metadata")
            if plain(field) not in _TARGETS:
                raise ConfigError(f"--column {answer}: {unknown('field', field, set(_TARGETS.values()))}")
            given[plain(name)] = name, _TARGETS[plain(field)]
        self._answers = {key: field for key, (_, field) in given.items()}
        self.targets = {name: field for name, field in given.values() if field != "metadata"}
        """The field, by the name or path as the user wrote it."""
        self.wanted = [*self.targets, *(self.template.names if self.template else ())]
        """The columns and paths that the options need."""
        self.paths = [name for name in self.wanted if "." in name]
        self._named = {plain(part) for name in self.wanted for part in (name, name.partition(".")[0])}
        self._overruled = {"url"} if self.template else set()
        if PAIRS.keys() & self.targets.values():
            self._overruled.update(RANGE_FIELDS)

    def field_of(self, column: str) -> str | None:
        """None for a column that goes into the metadata."""
        name = plain(column)
        if name in self._answers and name != "metadata":
            field = None if self._answers[name] == "metadata" else self._answers[name]
            return None if field == "url" and self.template else field
        return None if (field := _FIELDS.get(name)) in self._overruled else field

    def is_answered(self, *paths: str) -> bool:
        """Whether `--column` names one of them, or the column that holds it."""
        return any(plain(name) in self._answers for path in paths for name in (path, path.partition(".")[0]))

    def settles(self, paths: Sequence[str]) -> bool:
        """Whether the options say what a range is for. One in a file's name is where that clip was cut from."""
        return self.is_answered(*paths) or all(plain(path) in self._named for path in paths)

    def is_named(self, column: str) -> bool:
        """Whether any option names the column, or a value inside it."""
        return plain(column) in self._named or plain(column) in self._answers

    def nested_cells(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """The values that `--column` takes from inside other cells, by path."""
        inner = (path for path in self.paths if path in self.targets and key_of(cells, path) is None)
        return {path: value for path in inner for value in values_at(cells, path)}

    def layout(self, columns: Sequence[str]) -> ColumnMapping:
        """Raises JobError unless every column's meaning is plain."""
        fields = {column: field for column in columns if (field := self.field_of(column))}
        chosen = {field for column, field in fields.items() if self.is_answered(column)}
        fields = {name: field for name, field in fields.items() if field not in chosen or self.is_answered(name)}
        extras = {column: column.removeprefix("metadata.") for column in columns if column not in fields}
        for meanings in (fields, extras):
            _refuse_repeats([(column, meanings[column]) for column in columns if column in meanings])
        if "url" not in fields.values() and not self.template:
            raise invalid_row(
                f"there is no `url` (the columns are {listed(columns)}); "
                "name it with --column NAME=url, or build it from columns with --url-template"
            )
        unanswered = [name for name, key in extras.items() if name == key and not self._is_settled(name)]
        if doubts := [doubt.text for column in unanswered if (doubt := name_doubt(column, fields))]:
            raise invalid_row(". ".join(doubts))
        return ColumnMapping(fields, extras)

    def _is_settled(self, column: str) -> bool:
        """Whether the options leave no doubt about it."""
        return self.is_named(column) or _FIELDS.get(plain(column)) in {*self._overruled, *self.targets.values()}


def listed(columns: Sequence[str]) -> str:
    return ", ".join(repr(redact_url(column)[:40]) for column in columns[:12]) or "none"


def column_option(column: str | None, target: str) -> str:
    """As it is typed in a shell. Without a column, the target is a URL template."""
    if column is None:
        return f"--url-template {shlex.quote(target)}"
    return f"--column {shlex.quote(f'{column}={target}')}"


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_a-zA-Z]+", name)]


def unit_of(column: str) -> str:
    """What the name suggests: `frame`, `ms` or `seconds`."""
    name = plain(column)
    if re.search(r"frame|fram$|frm|idx|index", name):
        return "frame"
    return "ms" if re.search(r"ms(ecs?)?$|milli", name) else "seconds"


def _refuse_repeats(meanings: Sequence[tuple[str, str]]) -> None:
    seen: dict[str, str] = {}
    for column, meaning in meanings:
        if meaning in seen:
            raise invalid_row(
                f"the columns {seen[meaning]!r} and {column!r} both give `{meaning}`; rename or remove one"
            )
        seen[meaning] = column


class Doubt(NamedTuple):
    text: str
    target: str
    """The likeliest answer."""


def name_doubt(column: str, fields: Mapping[str, str]) -> Doubt | None:
    """Whether a column that gives no field is named as if it should."""
    name, unit = plain(column), unit_of(column)

    def doubt(why: str, *targets: str) -> Doubt:
        *others, last = (column_option(column, target) for target in (*dict.fromkeys(targets), "metadata"))
        return Doubt(f"{column!r} {why} {', '.join(others)} or {last}", targets[0])

    for end, pattern in (("start", _STARTS), ("end", _ENDS)):
        if pattern.fullmatch(name):
            units = [unit, "frame"] if unit == "seconds" else [unit]
            return doubt("looks like a range: give", *(f"{end}_{each}" for each in units))
    if name != "seconds" and (near := difflib.get_close_matches(name, _FIELDS, n=1, cutoff=_NEAR)):
        return doubt(f"is close to the field `{_FIELDS[near[0]]}`: rename it, or give", _FIELDS[near[0]])
    if _SPANS.fullmatch(name):
        return doubt("looks like a range: give", *(["range_frames"] if unit == "frame" else PAIRS))
    ends = {field.partition("_")[0] for field in fields.values()}
    if _LENGTHS.fullmatch(name) and "start" in ends and not ends & {"end", "duration"}:
        if unit == "seconds" and "start_frame" not in fields.values():
            return doubt("looks like a range: give", "duration_seconds")
        keep = column_option(column, "metadata")
        return Doubt(f"{column!r} looks like a range: write its last frame as end_frame, or give {keep}", "metadata")
    return None
