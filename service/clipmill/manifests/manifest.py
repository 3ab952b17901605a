"""Tell a manifest's form from its content, and stream its rows as jobs."""

import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from clipmill.errors import ConfigError, JobError
from clipmill.manifests.columns import ManifestColumns, column_option, listed
from clipmill.manifests.jobs import JobMaker
from clipmill.manifests.json_rows import json_rows
from clipmill.manifests.known_forms import inventory_rows, is_outcome, keyed_rows
from clipmill.manifests.listing import VideoFolder
from clipmill.manifests.locations import SCHEME, Locations, absolute
from clipmill.manifests.nested import leaves, values_at
from clipmill.manifests.row import LONGEST_CELL, Note, RawRow, Row, Unclear, invalid_row, within_limits
from clipmill.manifests.table_rows import decimal_mark, find_header, table_rows
from clipmill.redact import redact_url
from clipmill.settings.sources import SourceSettings
from clipmill.text import open_text

STDIN = "-"
_PIPES = ("/dev/stdin", "/dev/fd/")
_HEAD_CHARACTERS = 1 << 18
_HEAD_LINES = 50
_FIRST_ROWS = 100
_MAX_NOTES = 50
_UNREADABLE = (OSError, EOFError, UnicodeError, zlib.error)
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
        self._decimal_mark: str | None = "."
        self._header_line, self._is_lines = 0, False
        on_disk = path == Path(source)
        self.identity = absolute(source) if on_disk else redact_url(source) if path is None else STDIN
        """The same for a later version of this manifest."""
        locations = Locations(Path(source).parent if on_disk else Path(), options.base, options.run_here, self._note)
        self._columns = ManifestColumns(options.columns, options.url_template)
        self._maker = JobMaker(self._columns, locations, self._note)

    def __iter__(self) -> Iterator[Row]:
        """A line that holds several ranges or videos gives several rows with its number."""
        try:
            self._require_named_columns()
            rows = (row for raw in self._records() for row in self._rows(raw))
            first = list(islice(rows, _FIRST_ROWS))
            # What is unclear in one row of a table is so in all. In JSON, each row has its own columns.
            unclear = [row for row in first if isinstance(row.job, Unclear)]
            if unclear and (self._header_line or self.unit == "row" or len(unclear) == len(first)):
                raise ConfigError(f"{self.unit} {self._header_line or unclear[0].number}: {unclear[0].job}")
            yield from chain(first, rows)
        except ConfigError as error:
            raise ConfigError(f"{self.name}: {error}") from None
        except _UNREADABLE as error:
            raise ConfigError(f"cannot read {self.name}: {error}") from None

    def outcomes_source(self) -> str | None:
        """Its path or URL, if the view over results can read it, or if it is a folder without videos."""
        if self._path is None or self._path.is_dir():
            quiet = VideoFolder(self._source, self._options.sources, None, lambda _: None)
            return None if quiet.has_videos() else self._source
        with suppress(ConfigError, *_UNREADABLE):  # Reading it as a list says what is wrong.
            first = next(self._raw_rows(), RawRow(0, {}))
            if isinstance(first.cells, dict) and is_outcome(first.cells) and (self._is_lines or self.unit == "row"):
                return str(self._path)
        return None

    def read_instead(self, path: Path) -> None:
        """From now on, the rows are these lines of JSON, which were chosen from its own."""
        self._path, self.unit, self._options = path, "chosen clip", replace(self._options, encoding="utf-8")

    def understand(self, raw: RawRow) -> Row:
        """The first row that it gives."""
        return self._rows(raw)[0]

    def _rows(self, raw: RawRow) -> list[Row]:
        try:
            if isinstance(raw.cells, JobError):
                raise raw.cells
            return [Row(raw.number, job, raw.text) for job in self._maker.jobs(raw.cells, self._decimal_mark)]
        except JobError as error:
            return [Row(raw.number, invalid_row(_NOT_TEXT) if _UNDECODED.search(ascii(raw.cells)) else error, raw.text)]

    def _records(self) -> Iterator[RawRow]:
        return (within_limits(entry) for raw in self._raw_rows() for entry in keyed_rows(raw, self._columns))

    def _require_named_columns(self) -> None:
        """In JSON a key may stand in only a few rows, so the search goes on until each is found."""
        absent, cells = self._columns.wanted, None
        for cells in (raw.cells for raw in (self._records() if absent else ()) if isinstance(raw.cells, dict)):
            if not (absent := [name for name in absent if not values_at(cells, name)]):
                return
        if cells:
            name, targets, known = absent[0], self._columns.targets, [path for path, _ in leaves(cells)]
            option = column_option(name, targets[name]) if name in targets else "--url-template"
            raise ConfigError(f"{option}: there is no column {name!r}; the columns are {listed(known)}")

    def _note(self, text: str) -> None:
        if text not in self._noted and len(self._noted) < _MAX_NOTES:
            self._noted.add(text)
            self._warn(f"{self.name}: {text}")

    def _raw_rows(self) -> Iterator[RawRow]:
        if self._path is None or self._path.is_dir():
            yield from VideoFolder(self._source, self._options.sources, self._options.encoding, self._note).rows()
        elif _is_parquet(self._path):
            from clipmill.manifests.parquet_rows import parquet_rows  # pyarrow is slow to import.

            yield from parquet_rows(self._path)
        else:
            with open_text(self._path, self._options.encoding, self._note) as file:
                self._options = replace(self._options, encoding=file.encoding)  # Finding it may take a whole pass.
                yield from self._text_rows(file)

    def _text_rows(self, file: TextIO) -> Iterator[RawRow]:
        head = (file.read(_HEAD_CHARACTERS) + file.readline(LONGEST_CELL)).split("\n")
        file.seek(0)
        self._is_lines = bool(re.fullmatch(r"\{.*\}", next(filter(None, map(str.strip, head)), "")))
        if rows := json_rows(head, file, self._note) or inventory_rows(head, file, self._options.base, self._note):
            return rows
        header = find_header(head[:_HEAD_LINES], self._columns)
        self._header_line = header.line
        self._decimal_mark = decimal_mark(head, header, self._columns)
        return table_rows(file, header, self._note)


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
            if source == STDIN or source.startswith(_PIPES) or not (path.is_file() or path.is_dir()):
                with nullcontext(sys.stdin.buffer) if source == STDIN else path.open("rb") as stream:
                    shutil.copyfileobj(stream, copy)
                copy.flush()
                path = Path(copy.name)
            manifest = Manifest(source, path, options, note)
        except OSError as error:
            raise ConfigError(f"cannot read {source}: {error.strerror}") from None
        yield manifest
