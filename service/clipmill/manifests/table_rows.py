"""Rows from CSV and its kin, and from a plain list of URLs."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from clipmill.errors import ConfigError, JobError
from clipmill.manifests.cells import plain_decimal_mark, trimmed
from clipmill.manifests.columns import ManifestColumns
from clipmill.manifests.listing import VIDEO_SUFFIXES
from clipmill.manifests.nested import plain
from clipmill.manifests.ranges import RANGE_FIELDS
from clipmill.manifests.row import Note, RawRow, invalid_row

_DELIMITERS = ",\t;|，"
_LONGEST_CELL = 2 << 20
_VIDEO = rf"(?i:{'|'.join(map(re.escape, VIDEO_SUFFIXES))})"
_NAMES_A_VIDEO = re.compile(rf"^\W*\w+://|{_VIDEO}\b")
_HAS_COLUMNS = re.compile(rf"\t|^[^?]*{_VIDEO}\"?(\s*[{_DELIMITERS}]|\s+\S)|[,; ]\s*[\d.]+[,; ]\s*[\d.]+$|[,; ]\w+://")
# What pandas calls the index that it wrote without a name and read back.
_UNNAMED = re.compile(r"(Unnamed: \d+)?")


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]

    @property
    def columns(self) -> list[str]:
        return [name for name in self.names if not _UNNAMED.fullmatch(name)]


def _split(line: str, delimiter: str) -> list[str]:
    return [trimmed(cell) for cell in next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True), [])]


def possible_headers(number: int, line: str) -> list[Header]:
    return [Header(number, delimiter, _split(line, delimiter)) for delimiter in _DELIMITERS]


def find_header(head: Sequence[str], columns: ManifestColumns) -> Header | None:
    """The line that names the columns, under any title. None for a plain list."""
    candidates = []
    for number, line in enumerate(head, 1):
        splits = possible_headers(number, line)
        named = [header for header in splits if any(_gives_url(name, columns) for name in header.names)]
        if named:
            return max(named, key=lambda header: len(header.names))
        if not _NAMES_A_VIDEO.search(line) and not line.startswith("#"):
            candidates += splits
            continue
        widest = max(reversed(candidates), key=_width, default=None)
        if widest and _width(widest) > 1 and len(_split(line, widest.delimiter)) > 1:
            return widest  # It lacks `url`, which the caller explains.
    # No line names a video, as in a table of ids.
    lines = [(number, line) for number, line in enumerate(head, 1) if line.strip() and not line.startswith("#")]
    # With a template, a last line that is taken for a list's only row would become a job.
    for (number, line), (_, below) in itertools.pairwise([*lines, *lines[-1:]] if columns.template else lines):
        header = max(possible_headers(number, line), key=_width)
        if _NAMES_A_VIDEO.search(line):
            break
        is_words = all(re.search(r"[^\W\d]", name) for name in header.columns)
        if _width(header) > 1 and is_words and len(_split(below, header.delimiter)) == len(header.names):
            return header
    return None


def _gives_url(name: str, columns: ManifestColumns) -> bool:
    sources = columns.template.names if columns.template else [n for n, f in columns.targets.items() if f == "url"]
    roots = {plain(part) for source in sources for part in (source, source.partition(".")[0])}
    return plain(name) in roots or columns.field_of(name) == "url"


def _width(header: Header) -> int:
    return len(header.columns)


def decimal_mark(head: Sequence[str], header: Header, columns: ManifestColumns) -> str | None:
    """What the ranges in the first lines use where they leave no doubt. Files with semicolons may use either."""
    ranges = [n for n, name in enumerate(header.names) if columns.field_of(name) in RANGE_FIELDS]
    rows = (_split(line, header.delimiter) for line in head[header.line : -1])
    marks = {plain_decimal_mark(cells[n]) for cells in rows for n in ranges if n < len(cells)} - {None}
    if not marks:
        return None if header.delimiter == ";" else "."
    return marks.pop() if len(marks) == 1 else None


def table_rows(lines: Iterator[str], header: Header, note: Note) -> Iterator[RawRow]:
    for number, line in enumerate(itertools.islice(lines, header.line), 1):
        if number < header.line and _is_row(line, header):
            yield RawRow(number, invalid_row(f"this row stands above the header, which is on line {header.line}"))
    if header.line > 1:
        note(f"the header is on line {header.line}; what stands above it is taken as a title")
    names = [name if name in header.columns else None for name in header.names]
    for number, cells, ended in _records(lines, header):
        if isinstance(cells, JobError):
            yield RawRow(number, cells)
        elif cells == header.names:
            note("the header is repeated further down, and passed over there")
        elif not any(cells) or cells == ["```"]:  # A table that was copied from Markdown ends so.
            continue
        elif cells[0].startswith("#") and not any(cells[1:]):
            note("lines that start with # are comments")
        elif len(cells) < len(names) and names[-1] and not ended:
            yield RawRow(
                number, invalid_row("the last row is short and has no line end; the file may have been cut off")
            )
        else:
            yield RawRow(number, _named(cells, names, note))


def _is_only_a_video(cell: str) -> bool:
    return " " not in cell and bool(_NAMES_A_VIDEO.search(cell))


def _named(cells: list[str], names: Sequence[str | None], note: Note) -> dict[str, Any] | JobError:
    named = {}
    for position, (name, cell) in enumerate(itertools.zip_longest(names, cells)):
        if name:
            named[name] = cell or None
        elif cell and position == 0 and cell.isdecimal():
            note("the first column has no name, and is left out as row numbers")
        elif cell:
            return invalid_row(
                f"cell {position + 1} has no column name; name it, or quote a cell that holds the separator"
            )
    return named


def _records(lines: Iterator[str], header: Header) -> Iterator[tuple[int, list[str] | JobError, bool]]:
    """Each record's first line, its cells, and whether a line end follows it."""
    taken: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    number = header.line + 1
    try:
        for cells in csv.reader(remembered(), delimiter=header.delimiter, skipinitialspace=True):
            if len(taken) > 1 or (cells and cells[-1].endswith("\n")):
                # The lenient reader forgives spaces after a quote, but lets a stray quote swallow the rows below.
                list(csv.reader(taken, delimiter=header.delimiter, skipinitialspace=True, strict=True))
            if any(len(_split(line, header.delimiter)) >= len(cells) and _is_row(line, header) for line in taken[1:]):
                last = number + len(taken) - 1
                yield (
                    number,
                    invalid_row(f"a quote opens here and closes on line {last}, with other rows inside it"),
                    True,
                )
            else:
                yield number, [trimmed(cell) for cell in cells], taken[-1].endswith("\n")
            number += len(taken)
            taken.clear()
    except csv.Error:
        raise ConfigError(f'line {number}: a quote is not closed; inside a quoted cell, write " as ""') from None


def _is_row(line: str, header: Header) -> bool:
    return any(map(_is_only_a_video, _split(line, header.delimiter)))


def list_rows(lines: Iterable[str], header: Header | None, note: Note) -> Iterator[RawRow]:
    """One URL a line, perhaps under a header of one column. Commas are part of the URL."""
    for number, line in enumerate(map(trimmed, lines), 1):
        if len(line) > 1 and line[0] == line[-1] == '"' and '"' not in line[1:-1]:
            line = line[1:-1]
        if not line or (header and line == header.names[0]):
            continue
        if line.startswith("#"):
            note("lines that start with # are comments")
        elif header and number < header.line and not _is_only_a_video(line):
            note(f"the header is on line {header.line}; what stands above it is taken as a title")
        elif _HAS_COLUMNS.search(line):
            yield RawRow(
                number, invalid_row("this is more than a URL; add a header line, such as url,start_frame,end_frame")
            )
        else:
            yield RawRow(number, {header.names[0] if header else "url": line})
