"""Decide what each column means: a field of the job, or metadata."""

import shlex
from collections.abc import Sequence
from typing import Any

from clipmill.errors import ConfigError
from clipmill.manifests.nested import follow, plain
from clipmill.manifests.ranges import PAIRS, RANGE_FIELDS, RANGE_TARGETS
from clipmill.manifests.row import ColumnMapping, Unclear, invalid_row
from clipmill.manifests.template import UrlTemplate
from clipmill.nearest import unknown
from clipmill.redact import redact_url
from clipmill.schema.job import Job

# Datasets have columns of their own by these names, so they are fields only in a row that has a `schema_version`.
_COMMON_WORDS = ("recipe", "answers")
_TARGETS = {plain(name): name for name in (*Job.model_fields, *RANGE_TARGETS)} | {"runtypes": "tasks"}
_FIELDS = {name: field for name, field in _TARGETS.items() if field not in (*_COMMON_WORDS, *RANGE_TARGETS)}


class ManifestColumns:
    """`options` holds the user's `--column NAME=FIELD`."""

    def __init__(self, options: Sequence[str] = (), url_template: str | None = None) -> None:
        self.template = None if url_template is None else UrlTemplate(url_template)
        given: dict[str, tuple[str, str]] = {}
        for option in options:
            name, equals, field = option.rpartition("=")
            if not equals:
                raise ConfigError(f"--column {option}: write NAME=FIELD, such as start=start_frame or start=metadata")
            if plain(field) not in _TARGETS:
                raise ConfigError(f"--column {option}: {unknown('field', field, set(_TARGETS.values()))}")
            given[plain(name)] = name, _TARGETS[plain(field)]
        self._mapped = {key: field for key, (_, field) in given.items()}
        self.targets = {name: field for name, field in given.values() if field != "metadata"}
        """The field, by the name or path as the user wrote it."""
        self.kept = [name for name, field in given.values() if field == "metadata"]
        self.wanted = [*self.targets, *(self.template.names if self.template else ())]
        """The columns and paths that the options need."""
        self._named = {plain(part) for name in self.wanted for part in (name, name.partition(".")[0])}
        self._overruled = {"url"} if self.template else set()
        if PAIRS.keys() & self.targets.values():
            self._overruled.update(RANGE_FIELDS)

    def field_of(self, column: str) -> str | None:
        """None for a column that goes into the metadata."""
        name = plain(column)
        if name in self._mapped and name != "metadata":
            field = None if self._mapped[name] == "metadata" else self._mapped[name]
            return None if field == "url" and self.template else field
        return None if (field := _FIELDS.get(name)) in self._overruled else field

    def is_mapped(self, path: str) -> bool:
        """Whether `--column` names it, or the column that holds it."""
        return plain(path) in self._mapped or plain(path.partition(".")[0]) in self._mapped

    def is_named(self, column: str) -> bool:
        """Whether any option names the column, or a value inside it."""
        return plain(column) in self._named or plain(column) in self._mapped

    def narrowed(self, cells: dict[str, Any]) -> list[dict[str, Any]]:
        """One row for each item of a list that a path crosses, with the path as a column. Raises JobError."""
        rows = [cells]
        for path in (name for name in self.wanted if "." in name):
            added = [path] if path in self.targets and plain(path) not in map(plain, cells) else []
            rows = [copy | dict(zip(added, found, strict=False)) for row in rows for copy, found in follow(row, path)]
            if not rows:
                raise invalid_row(f"the list that should hold {path} is empty")
        return rows

    def layout(self, columns: Sequence[str]) -> ColumnMapping:
        """Raises Unclear."""
        fields = {column: field for column in columns if (field := self.field_of(column))}
        if "schema_version" in columns:
            fields |= {name: name for name in _COMMON_WORDS if name in columns and not self.is_mapped(name)}
        chosen = {field for column, field in fields.items() if self.is_mapped(column)}
        fields = {name: field for name, field in fields.items() if field not in chosen or self.is_mapped(name)}
        extras = {column: column.removeprefix("metadata.") for column in columns if column not in fields}
        if "schema_version" in columns and self.template:  # clipmill's own URL is no data of the user's.
            extras.pop("url", None)
        for meanings in (fields, extras):
            seen: dict[str, str] = {}
            for column, meaning in meanings.items():
                if (first := seen.setdefault(meaning, column)) != column:
                    raise Unclear(f"the columns {first!r} and {column!r} both give `{meaning}`; rename or remove one")
        if "url" not in fields.values() and not self.template:
            raise Unclear(
                f"there is no `url` (the columns are {listed(columns)}); "
                "name it with --column NAME=url, or build it from columns with --url-template"
            )
        return ColumnMapping(fields, extras)


def listed(columns: Sequence[str]) -> str:
    return ", ".join(repr(redact_url(column)[:40]) for column in columns[:12]) or "none"


def column_option(column: str, target: str) -> str:
    """As it is typed in a shell."""
    return f"--column {shlex.quote(f'{column}={target}')}"
