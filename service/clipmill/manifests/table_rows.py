"""Rows from CSV and its kin, and from a plain list of URLs."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from clipmill.errors import ConfigError, JobError
from clipmill.manifests.cells import THREE_DECIMALS, trimmed
from clipmill.manifests.columns import ManifestColumns
from clipmill.manifests.listing import VIDEO
from clipmill.manifests.nested import plain
from clipmill.manifests.ranges import RANGE_FIELDS
from clipmill.manifests.row import LONGEST_CELL, LONGEST_ROW, MOST_COLUMNS, Note, RawRow, invalid_row, too_wide

_DELIMITERS = ",\t;|，"
_LONGEST_URL = 16384
_NO_DELIMITER = "\x1f"
_NAMES_A_VIDEO = re.compile(rf"^\W*\w+://|{VIDEO}\b")
_HAS_COLUMNS = re.compile(rf"\t|^[^?]*{VIDEO}\"?(\s*[{_DELIMITERS}]|\s+\S)|[,; ]\s*[\d.]+[,; ]\s*[\d.]+$|[,; ]\w+://")
# What pandas calls the index that it wrote without a name and read back.
_UNNAMED = re.compile(r"(Unnamed: \d+)?")

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]

    @property
    def columns(self) -> list[str]:
        return [name for name in self.names if not _UNNAMED.fullmatch(name)]


def _split(line: str, delimiter: str) -> list[str]:
    return [
        trimmed(cell) for cell in next(csv.reader([line[:LONGEST_ROW]], delimiter=delimiter, skipinitialspace=True), [])
    ]


def possible_headers(number: int, line: str) -> list[Header]:
    """The one with the most columns first."""
    headers = (Header(number, delimiter, _split(line, delimiter)) for delimiter in _DELIMITERS)
    return sorted(headers, key=lambda header: -len(header.names))


def find_header(head: Sequence[str], columns: ManifestColumns) -> Header:
    """The line that names the columns, under any title. A plain list is a table of one column, with no separator."""
    sources = columns.template.names if columns.template else [n for n, f in columns.targets.items() if f == "url"]
    roots = {plain(part) for source in sources for part in (source, source.partition(".")[0])}
    lines = [(number, line) for number, line in enumerate(head, 1) if line.strip()]
    for header in (header for number, line in lines for header in possible_headers(number, line)):
        if any(plain(name) in roots or columns.field_of(name) == "url" for name in header.names):
            return header if header.names[1:] else header._replace(delimiter=_NO_DELIMITER)
    # No column gives the URL. The widest line above the first video is a header, if the next line has cells too.
    above = itertools.takewhile(lambda each: not _NAMES_A_VIDEO.search(each[1]), lines)
    headers = [possible_headers(number, line)[0] for number, line in above if not line.startswith("#")]
    widest = max(headers, key=lambda header: len(header.columns), default=None)
    if widest and len(widest.columns) > 1 and all(re.search(r"[^\W\d]", name) for name in widest.columns):
        below = next((line for number, line in lines if number > widest.line), widest.delimiter)
        if widest.delimiter in below:
            return widest
    return Header(0, _NO_DELIMITER, ["url"])


def decimal_mark(head: Sequence[str], header: Header, columns: ManifestColumns) -> str | None:
    """What the ranges in the first lines use where they leave no doubt. Files with semicolons may use either."""
    ranges = [n for n, name in enumerate(header.names) if columns.field_of(name) in RANGE_FIELDS]
    rows = (_split(line, header.delimiter) for line in head[header.line : -1])
    numbers = (cells[n] for cells in rows for n in ranges if n < len(cells) and not THREE_DECIMALS.fullmatch(cells[n]))
    marks = {match[1] for number in numbers if (match := re.fullmatch(r"\d+([.,])\d+", number))}
    if not marks:
        return None if header.delimiter == ";" else "."
    return marks.pop() if len(marks) == 1 else None


def table_rows(lines: Iterator[str], header: Header, note: Note) -> Iterator[RawRow]:
    if len(header.names) > MOST_COLUMNS:
        raise ConfigError(f"line {header.line}: {too_wide(len(header.names))}")
    if twice := [name for name, count in Counter(header.columns).items() if count > 1]:
        raise ConfigError(f"line {header.line}: the column {twice[0]!r} appears twice; rename or remove one")
    for number, line in enumerate(itertools.islice(lines, header.line), 1):
        if number < header.line and _is_row(line, header):
            yield RawRow(number, invalid_row(f"this row stands above the header, which is on line {header.line}"))
    if header.line > 1:
        note(f"the header is on line {header.line}; what stands above it is taken as a title")
    names = [None if _UNNAMED.fullmatch(name) else name for name in header.names]
    for number, cells, ended in _records(lines, header):
        if isinstance(cells, JobError):
            yield RawRow(number, cells)
        elif cells == header.names:
            note("the header is repeated further down, and passed over there")
        elif not any(cells) or cells == ["```"]:  # A table that was copied from Markdown ends so.
            continue
        elif cells[0].startswith("#") and not any(cells[1:]):
            note("lines that start with # are comments")
        elif len(names) == 1 and _HAS_COLUMNS.search(cells[0][:_LONGEST_URL]):
            yield RawRow(number, invalid_row("this is more than a URL; add a header line, such as url,start_frame"))
        elif len(cells) < len(names) and names[-1] and not ended:
            yield RawRow(number, invalid_row("the last row is short and unended; the file may have been cut off"))
        else:
            yield RawRow(number, _named(cells, names, note))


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
    lines, written = itertools.tee(lines)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    number = header.line + 1
    try:
        for cells in reader:
            taken = list(itertools.islice(written, header.line + reader.line_num + 1 - number))
            if len(taken) > 1 or (cells and cells[-1].endswith("\n")):
                # The lenient reader forgives spaces after a quote, but lets a stray quote swallow the rows below.
                list(csv.reader(taken, delimiter=header.delimiter, skipinitialspace=True, strict=True))
            row: list[str] | JobError = [trimmed(cell) for cell in cells]
            if any(len(_split(line, header.delimiter)) >= len(cells) and _is_row(line, header) for line in taken[1:]):
                last = number + len(taken) - 1
                row = invalid_row(f"a quote opens here and closes on line {last}, with other rows inside it")
            yield number, row, taken[-1].endswith("\n")
            number += len(taken)
    except csv.Error:
        raise ConfigError(
            f"line {number}: a quote is not closed, or a cell is far past the limit of {LONGEST_CELL:,} characters; "
            'inside a quoted cell, write " as ""'
        ) from None


def _is_row(line: str, header: Header) -> bool:
    return any(" " not in cell and _NAMES_A_VIDEO.search(cell) for cell in _split(line, header.delimiter))
