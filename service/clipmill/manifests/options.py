"""How the user wants a manifest read, and whether that fits the file."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from clipmill.errors import ConfigError
from clipmill.manifests.columns import ManifestColumns, column_option, listed, unit_of
from clipmill.manifests.known_forms import is_own_job
from clipmill.manifests.nested import paths_in, values_at
from clipmill.manifests.row import Note, RawRow
from clipmill.redact import redact_url
from clipmill.settings.sources import SourceSettings

_SECRET = re.compile(r"(?is)^([^=]*(?:password|secret|token|access_key|stores)[^=]*=)(?!metadata$).*")
_DESCRIBED_ROWS = 100


@dataclass(frozen=True)
class ReadingOptions:
    columns: Sequence[str] = ()
    """Each as `NAME=FIELD`."""
    encoding: str | None = None
    base: str | None = None
    url_template: str | None = None
    run_here: bool = False
    sources: SourceSettings = field(default_factory=SourceSettings)
    command: Sequence[str] = ()
    """The arguments that `clipmill` was run with, to which a question adds its options."""

    def advice(self, source: str, options: Sequence[str]) -> str:
        """The end of a question: the command again, with more options and without its secrets."""
        given = [("--column", column) for column in self.columns]
        given += [
            ("--encoding", self.encoding or ""),
            ("--base", self.base or ""),
            ("--url-template", self.url_template or ""),
        ]
        command = self.command or ["submit", source, "--dry-run", *(word for pair in given if pair[1] for word in pair)]
        shown = shlex.join(_SECRET.sub(r"\1...", redact_url(word)) for word in command)
        line = f"clipmill {shown} {' '.join(options)}".encode(errors="backslashreplace").decode()
        return f". Most likely you want:\n  {line}"


def check_columns_exist(columns: ManifestColumns, records: Iterable[RawRow], note: Note) -> None:
    """Raises ConfigError. In JSON a key may stand in only a few rows, so the search goes on until each is found."""
    absent, known = columns.wanted, dict[str, None]()
    for count, raw in enumerate(records if absent else ()):
        if is_own_job(raw):  # It was written by a command that had these options.
            return
        if isinstance(raw.cells, dict):
            if not (absent := [name for name in absent if not values_at(raw.cells, name)]):
                break
            if count < _DESCRIBED_ROWS:
                known.update(dict.fromkeys(paths_in(raw.cells)))
    if absent and known:
        name = absent[0]
        option = column_option(name, columns.targets[name]) if name in columns.targets else "--url-template"
        raise ConfigError(f"{option}: there is no column {name!r}; the columns are {listed(list(known))}")
    for name, target in columns.targets.items():
        if target in ("start_seconds", "end_seconds") and unit_of(name) == "ms":
            option = column_option(name, target.replace("seconds", "ms"))
            note(f"{name!r} is read as seconds. If it holds milliseconds, as its name says, give {option}")
