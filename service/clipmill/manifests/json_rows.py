"""Rows from JSON Lines, from a JSON array of any size, or from indented objects one after another."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from clipmill.errors import ConfigError, JobError
from clipmill.manifests.cells import trimmed
from clipmill.manifests.row import LONGEST_CELL, LONGEST_ROW, Note, RawRow, invalid_row
from clipmill.schema.parse import DuplicateKey, unique_keys

_AHEAD = 2 << 20
_COMMENTS = ("#", "//")
_BETWEEN = re.compile(r"(?:[\s,\ufeff]+|(?:#|//)[^\n]*)*")
_VALUES = re.compile(r'\[\s*([{"\]]|$)|\{\s*\n|\{[^\n]*[\[{,]\s*\n\s+["{]')
_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)


def json_rows(head: Iterable[str], file: TextIO, note: Note) -> Iterator[RawRow] | None:
    """None if the first lines are not JSON. One wrong line among them does not change the answer."""
    content = [line for line in head if trimmed(line) and not trimmed(line).startswith(_COMMENTS)]
    if _VALUES.match(trimmed("\n".join(content))):
        return _values(file)
    starts = (trimmed(line).startswith('{"' if number else "{") for number, line in enumerate(content[:5]))
    return _lines(file, note) if any(starts) else None


def json_row(number: int, text: str) -> RawRow:
    cells: dict[str, Any] | JobError
    try:
        value = _DECODER.decode(text.removesuffix(","))
        cells = {"url": value} if isinstance(value, str) else value
        if not isinstance(cells, dict):
            cells = invalid_row(f"a job is a JSON object with a `url`, not a JSON {type(value).__name__}")
    except DuplicateKey as error:
        cells = invalid_row(str(error))
    except (ValueError, RecursionError) as error:
        cells = invalid_row(_not_json(error))
    return RawRow(number, cells, text)


def _not_json(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"this is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return "the JSON is nested too deeply, or holds a number that is too long"


def _lines(lines: Iterable[str], note: Note) -> Iterator[RawRow]:
    for number, line in enumerate(map(trimmed, lines), 1):
        if line.startswith(_COMMENTS):
            note("lines that start with # or // are comments")
        elif line:
            yield json_row(number, line)


def _values(file: TextIO) -> Iterator[RawRow]:
    """A slip in the syntax hides where the next row starts, so it ends the reading."""
    scanner = json.JSONDecoder()
    text, at, line, in_array = "", 0, 1, False
    while True:
        if len(text) - at < _AHEAD and (more := file.read(2 * _AHEAD)):
            text, at = text[at:] + more, 0
        if at == len(text):
            break
        end = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        if end == at and text[at] == ("]" if in_array else "["):
            in_array, end = not in_array, at + 1
        elif end == at:
            try:
                end = scanner.raw_decode(text, at)[1]
            except (ValueError, RecursionError) as error:
                where = len(text) if "Unterminated" in str(error) else getattr(error, "pos", 0)
                if in_array and where - at > LONGEST_ROW:
                    limit = f"a cell may have {LONGEST_CELL:,}"
                    raise ConfigError(f"line {line}: the row has over {LONGEST_ROW:,} characters; {limit}") from None
                # The value may go on beyond what has been read. One object may hold a whole dataset.
                if where > len(text) - _AHEAD and (more := file.read(len(text))):
                    text += more
                    continue
                line += text.count("\n", at, getattr(error, "pos", at))
                raise ConfigError(f"line {line}: {_not_json(error)}") from None
            yield json_row(line, text[at:end])
        line += text.count("\n", at, end)
        at = end
    if in_array:
        raise ConfigError(f"line {line}: the array has no closing `]`; the file may have been cut off")
