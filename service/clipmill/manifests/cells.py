"""Read a row's cells, as people and their tools write them, into a job's fields."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from clipmill.manifests.row import ColumnMapping, Unclear, invalid_row
from clipmill.redact import redact_url

# How pandas, R and databases write a missing value.
_MISSING = frozenset({"", "nan", "na", "n/a", "<na>", "null", "none", "\\n"})
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")
THREE_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,' ]\d{3})+(\.\d+)?")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d)([.,]\d+)?")
_SENTENCE = re.compile(r"""\w +\w[^'"]*['"]|\s(?:the|an?|to|up|of|in|on|into|with)\s""")
_SWAP_MARKS = str.maketrans(".,", ",.")
_INVISIBLE = "\ufeff\u200b\u200e\u200f"


def trimmed(text: str) -> str:
    return text.strip().strip(_INVISIBLE).strip() if not text.isascii() else text.strip()


def fields_of(
    cells: Mapping[str, Any], layout: ColumnMapping, decimal_mark: str | None, url: str | None = None
) -> dict[str, Any]:
    """Raises JobError. Without a known `decimal_mark`, 1.000 could be one or a thousand."""
    fields: dict[str, Any] = {"url": url} if url else {}
    for column, field in layout.fields.items():
        value = cells[column]
        if isinstance(value, str):
            value = trimmed(value)
            if value.lower() in _MISSING and (field != "job_id" or not value):
                continue
            listed = structured(value) if field not in ("tasks", "metadata", "job_id") else None
            value = listed if isinstance(listed, list) else read_cell(column, value, field, decimal_mark)
        elif is_missing(value):
            continue
        elif field == "job_id" and type(value) is int:
            value = str(value)
        fields[field] = value
        # Robot datasets have a column of this name. No list of task names holds such words.
        if field == "tasks" and _SENTENCE.search(text := str(cells[column])[:1000]):
            raise Unclear(f"{text[:60]!r} is no name of a recipe's task; to keep it, give --column {column}=metadata")
    if "url" not in fields:
        raise invalid_row("the url is blank")
    if extras := {key: cells[column] for column, key in layout.extras.items() if not is_missing(cells[column])}:
        if not isinstance(metadata := fields.get("metadata", {}), dict):
            raise invalid_row("metadata must be a JSON object")
        if both := [key for key in extras if key in metadata]:
            raise invalid_row(f"{both[0]!r} is both a column and a key of `metadata`; rename one")
        fields["metadata"] = metadata | extras
    return fields


def read_cell(column: str, text: str, field: str, decimal_mark: str | None) -> Any:
    """Raises JobError."""
    try:
        return _READERS[field](text, decimal_mark) if field in _READERS else text
    except ValueError as error:
        raise invalid_row(f"{column} is {redact_url(text)[:60]!r}, {error}") from None


def structured(cell: Any) -> Any:
    """The list or object that a cell's text spells, or else the cell. pandas writes them as Python, not as JSON."""
    if isinstance(cell, str) and cell.startswith(("[", "{", "(")):
        for read in (json.loads, lambda python: json.loads(json.dumps(ast.literal_eval(python)))):
            try:
                if isinstance(value := read(cell), list | dict):
                    return value
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return cell


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _number(text: str, mark: str | None) -> float:
    text = unicodedata.normalize("NFKC", text)
    if mark is None and THREE_DECIMALS.fullmatch(text):
        raise ValueError("where the mark may be a decimal or a thousands mark; leave it out, or add a fourth decimal")
    if mark == "," or (" " in text and "," in text):
        text = text.translate(_SWAP_MARKS)
    text = re.sub(r"[,' ]", "", text) if _GROUPED.fullmatch(text) else text.replace(",", ".")
    if not _DECIMAL.fullmatch(text):
        raise ValueError("which is not a number")
    return float(text)


def _whole(text: str, mark: str | None) -> int:
    if text.isdecimal() and len(text) < 20:
        return int(text)
    if _CLOCK.fullmatch(text) or not (number := _number(text, mark)).is_integer():
        raise ValueError("which is not a whole number; times go in start_seconds and end_seconds")
    return int(number)


def _seconds(text: str, mark: str | None) -> float:
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds, fraction = clock.groups("0")
        whole = int(hours) * 3600 + int(minutes) * 60 + int(seconds)
        return float(f"{whole}.{fraction.lstrip('.,')}")
    # Milliseconds are as likely as thousands, so the file's other mark is never taken for either.
    return _number(text, mark if mark and mark in text else None)


def _tasks(text: str, _: str | None) -> list[str]:
    return re.findall(r"[^\s,;|，；、\[\](){}'\"]+", text)


def _metadata(text: str, _: str | None) -> Any:
    if isinstance(metadata := structured(text), dict):
        return metadata
    raise ValueError("which is not a JSON object; to keep it as text, give the column another name")


_READERS: dict[str, Callable[[str, str | None], Any]] = {
    "schema_version": _whole,
    "start_frame": _whole,
    "end_frame": _whole,
    "start_seconds": _seconds,
    "end_seconds": _seconds,
    "duration_seconds": _seconds,
    "start_ms": _number,
    "end_ms": _number,
    "tasks": _tasks,
    "metadata": _metadata,
    "answers": _metadata,
}
