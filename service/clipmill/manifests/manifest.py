"""Tell a manifest's form from its content, and stream its rows as jobs."""

import functools
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from clipmill.errors import ConfigError, JobError
from clipmill.manifests.cells import fields_of, trimmed
from clipmill.manifests.columns import ColumnMapping, ManifestColumns
from clipmill.manifests.json_rows import COMMENTS, json_lines, json_values
from clipmill.manifests.listing import files_under, video_rows
from clipmill.manifests.locations import SCHEME, Locations, absolute
from clipmill.manifests.row import Note, RawRow, Row, invalid_row
from clipmill.manifests.table_rows import decimal_mark, find_header, list_rows, table_rows
from clipmill.messages import Job, job_from_fields
from clipmill.redact import redact_url
from clipmill.settings.sources import SourceSettings
from clipmill.text import open_text

STDIN = "-"
_HEAD_CHARACTERS = 1 << 18
_HEAD_LINES = 50
_MAX_NOTES = 50
_JSON_VALUES = re.compile(r'\[\s*([{"\]]|$)|\{\s*\n|\{[^\n]*[\[{,]\s*\n\s+["{]')
_UNDECODED = re.compile(r"\\udc[89a-f]")
_NOT_TEXT = "it holds bytes that are not in the file's encoding; mend them, or give --encoding"


@dataclass(frozen=True)
class ReadingOptions:
    columns: Sequence[str] = ()
    """Each as `NAME=FIELD`."""
    encoding: str | None = None
    base: str | None = None
    url_template: str | None = None
    run_here: bool = False
    sources: SourceSettings = field(default_factory=SourceSettings)


class Manifest:
    """Can be read more than once. A wrong row comes out as an error; a wrong file raises ConfigError."""

    def __init__(self, source: str, path: Path | None, options: ReadingOptions, note: Note) -> None:
        self.name = "standard input" if source == STDIN else redact_url(source)
        self.unit = "row" if path is None or path.is_dir() or _is_parquet(path) else "line"
        self._source, self._path, self._options = source, path, options
        self._warn, self._noted = note, set[str]()
        self._columns = ManifestColumns(options.columns)
        self._layout = functools.lru_cache(maxsize=256)(self._lay_out)
        self._decimal_mark: str | None = "."
        on_disk = path == Path(source)
        self.identity = absolute(source) if on_disk else redact_url(source) if path is None else STDIN
        """The same for a later version of this manifest."""
        self._locations = Locations(
            Path(source).parent if on_disk else Path(), options.base, options.run_here, self._note
        )

    def __iter__(self) -> Iterator[Row]:
        try:
            yield from map(self.understand, self._raw_rows())
        except ConfigError as error:
            raise ConfigError(f"{self.name}: {error}") from None
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            raise ConfigError(f"cannot read {self.name}: {error}") from None

    def understand(self, raw: RawRow) -> Row:
        try:
            return Row(raw.number, self._job(raw), raw.text)
        except JobError as error:
            return Row(raw.number, invalid_row(_NOT_TEXT) if _UNDECODED.search(ascii(raw.cells)) else error, raw.text)

    def _job(self, raw: RawRow) -> Job:
        if isinstance(raw.cells, JobError):
            raise raw.cells
        layout = self._layout(tuple(raw.cells))
        if isinstance(layout, str):
            raise invalid_row(layout)
        fields = fields_of(raw.cells, layout, self._decimal_mark)
        if isinstance(url := fields["url"], str):
            if "\n" in url:
                raise invalid_row("the url holds a line break")
            fields["url"] = self._locations.locate(url)
        return job_from_fields(fields)

    def _lay_out(self, columns: tuple[str, ...]) -> ColumnMapping | str:
        """The layout, or why there is none."""
        try:
            layout = self._columns.layout(columns)
        except JobError as error:
            return error.message
        if layout.extras:
            self._note(f"kept as metadata: {', '.join(map(repr, layout.extras))}")
        return layout

    def _note(self, text: str) -> None:
        if text not in self._noted and len(self._noted) < _MAX_NOTES:
            self._noted.add(text)
            self._warn(f"{self.name}: {text}")

    def _raw_rows(self) -> Iterator[RawRow]:
        # The store client and pyarrow are slow to import, and most manifests need neither.
        if self._path is None:
            from clipmill.storage.listing import list_store

            yield from video_rows(list_store(self._options.sources, self._source, self._note), self._note)
        elif self._path.is_dir():
            yield from video_rows(files_under(Path(self.identity)), self._note)
        elif _is_parquet(self._path):
            from clipmill.manifests.parquet_rows import parquet_rows

            for raw in parquet_rows(self._path):
                if raw.number == 1 and isinstance(raw.cells, dict):
                    self._check_header(list(raw.cells), "")
                yield raw
        else:
            with open_text(self._path, self._options.encoding, self._note) as file:
                yield from self._text_rows(file)

    def _text_rows(self, file: TextIO) -> Iterator[RawRow]:
        head = file.read(_HEAD_CHARACTERS).split("\n")
        file.seek(0)
        content = [line for line in head if trimmed(line) and not trimmed(line).startswith(COMMENTS)]
        if _JSON_VALUES.match(trimmed("\n".join(content))):
            return json_values(file)
        if any(trimmed(line).startswith("{" if number == 0 else '{"') for number, line in enumerate(content[:5])):
            return json_lines(file, self._note)
        header = find_header(head[:_HEAD_LINES], self._columns)
        if header is None or len(header.names) == 1:
            return list_rows(file, header, self._note)
        self._check_header(header.columns, f"line {header.line}: ")
        self._decimal_mark = decimal_mark(head, header, self._columns)
        return table_rows(file, header, self._note)

    def _check_header(self, columns: Sequence[str], place: str) -> None:
        if isinstance(layout := self._layout(tuple(columns)), str):
            raise ConfigError(place + layout)


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


@contextmanager
def open_manifest(source: str, options: ReadingOptions, note: Note) -> Iterator[Manifest]:
    """`source` is a file, a folder, a store prefix or `-`. What can be read only once is first copied to disk."""
    if source.lower().startswith(("http://", "https://")):
        raise ConfigError(f"{redact_url(source)}: a manifest is not fetched; download it, or pipe it in as `-`")
    if SCHEME.match(source):
        yield Manifest(source, None, options, note)
        return
    path = Path(source)
    with tempfile.NamedTemporaryFile(prefix="clipmill-") as copy:
        try:
            if (
                source == STDIN
                or source.startswith(("/dev/stdin", "/dev/fd/"))
                or not (path.is_file() or path.is_dir())
            ):
                with nullcontext(sys.stdin.buffer) if source == STDIN else path.open("rb") as stream:
                    shutil.copyfileobj(stream, copy)
                copy.flush()
                path = Path(copy.name)
            manifest = Manifest(source, path, options, note)
        except OSError as error:
            raise ConfigError(f"cannot read {source}: {error.strerror}") from None
        yield manifest
