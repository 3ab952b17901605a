"""Tell a manifest's form from its content, and stream its rows as jobs."""

import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from clipmill.errors import ConfigError, JobError
from clipmill.manifests.cells import trimmed
from clipmill.manifests.columns import ManifestColumns
from clipmill.manifests.jobs import JobMaker, Unclear
from clipmill.manifests.json_rows import COMMENTS, json_lines, json_values
from clipmill.manifests.known_forms import inventory_keys, is_inventory, is_own_job, keyed_rows
from clipmill.manifests.listing import files_under, video_rows
from clipmill.manifests.locations import SCHEME, Locations, absolute
from clipmill.manifests.options import ReadingOptions, check_columns_exist
from clipmill.manifests.row import Note, RawRow, Reading, Row, invalid_row
from clipmill.manifests.survey import FIRST_ROWS, ManifestSurvey
from clipmill.manifests.table_rows import decimal_mark, find_header, list_rows, table_rows
from clipmill.redact import redact_url
from clipmill.text import open_text

STDIN = "-"
_HEAD_CHARACTERS = 1 << 18
_HEAD_LINES = 50
_MAX_NOTES = 50
_JSON_VALUES = re.compile(r'\[\s*([{"\]]|$)|\{\s*\n|\{[^\n]*[\[{,]\s*\n\s+["{]')
_UNDECODED = re.compile(r"\\udc[89a-f]")
_NOT_TEXT = "it holds bytes that are not in the file's encoding; mend them, or give --encoding"


class Manifest:
    """Can be read more than once. A wrong row comes out as an error; a wrong file raises ConfigError."""

    def __init__(self, source: str, path: Path | None, options: ReadingOptions, note: Note) -> None:
        self.name = "standard input" if source == STDIN else redact_url(source)
        self.unit = "row" if path is None or path.is_dir() or _is_parquet(path) else "line"
        self._source, self._path, self._options = source, path, options
        self._warn, self._noted = note, set[str]()
        self._decimal_mark: str | None = "."
        self._header: tuple[str, list[str]] | None = None  # where a table names its columns, and their names
        self._surveyed = path is None or path.is_dir()
        on_disk = path == Path(source)
        self.identity = absolute(source) if on_disk else redact_url(source) if path is None else STDIN
        """The same for a later version of this manifest."""
        locations = Locations(Path(source).parent if on_disk else Path(), options.base, options.run_here, self._note)
        self._columns = ManifestColumns(options.columns, options.url_template)
        self._advice = partial(options.advice, source)
        self._maker = JobMaker(self._columns, locations, self._advice, self._note)
        own = ManifestColumns(["recipe=recipe", *options.columns])
        self._own_maker = JobMaker(own, locations, self._advice, self._note)

    def __iter__(self) -> Iterator[Row]:
        """A line that holds several ranges or videos gives several rows with its number."""
        try:
            if not self._surveyed:
                self._survey()
                self._surveyed = True
            for raw in self._records():
                yield from self._rows(raw)
        except ConfigError as error:
            raise ConfigError(f"{self.name}: {error}") from None
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            raise ConfigError(f"cannot read {self.name}: {error}") from None

    def understand(self, raw: RawRow) -> Row:
        """The first row that it gives."""
        return self._rows(raw)[0]

    def _rows(self, raw: RawRow) -> list[Row]:
        try:
            return [Row(raw.number, job, raw.text) for _, job in self._read(raw)]
        except JobError as error:
            return [Row(raw.number, invalid_row(_NOT_TEXT) if _UNDECODED.search(ascii(raw.cells)) else error, raw.text)]

    def _read(self, raw: RawRow) -> list[Reading]:
        if isinstance(raw.cells, JobError):
            raise raw.cells
        return (self._own_maker if is_own_job(raw) else self._maker).readings(raw.cells, self._decimal_mark)

    def _records(self) -> Iterator[RawRow]:
        return (entry for raw in self._raw_rows() for entry in keyed_rows(raw, self._columns))

    def _survey(self) -> None:
        """Raises ConfigError, before any job comes out, if the options do not fit the file or leave a question."""
        first = list(islice(self._records(), FIRST_ROWS))
        check_columns_exist(self._columns, self._records(), self._note)
        if self._header:
            self._check_header(*self._header, next((raw for raw in first if isinstance(raw.cells, dict)), None))
        survey = ManifestSurvey(
            self._columns, self._options.sources, lambda: self._readings(self._records()), self._note
        )
        if question := survey.question(list(self._readings(first))):
            raise ConfigError(question.text + self._advice(question.options))

    def _readings(self, records: Iterable[RawRow]) -> Iterator[Reading]:
        for raw in records:
            with suppress(JobError):
                yield from self._read(raw)

    def _check_header(self, place: str, names: list[str], first: RawRow | None) -> None:
        """What is unclear in one row of a table is so in all."""
        try:
            if first is None or len(set(names)) < len(names):
                self._columns.layout(names)
            elif isinstance(error := self.understand(first).job, Unclear):
                raise error
        except JobError as error:
            raise ConfigError(place + error.message) from None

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
                    self._header = "", list(raw.cells)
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
        if is_inventory(content):
            self._note("read as an S3 inventory, whose keys are URL-encoded")
            relative = self._options.base is not None
            return video_rows(
                (key if relative else f"s3://{bucket}/{key}" for bucket, key in inventory_keys(file)), self._note
            )
        if header is None or len(header.names) == 1:
            return list_rows(file, header, self._note)
        self._header = f"line {header.line}: ", header.columns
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
