"""Read a row's cells, as people and their tools write them, into a job's fields."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from clipmill.manifests.columns import ColumnMapping
from clipmill.manifests.row import invalid_row
from clipmill.redact import redact_url

# How pandas, R and databases write a missing value.
_MISSING = frozenset({"", "nan", "na", "n/a", "<na>", "null", "none", "\\n"})
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")
_THREE_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,' ]\d{3})+(\.\d+)?")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d)([.,]\d+)?")
_SWAP_MARKS = str.maketrans(".,", ",.")
_INVISIBLE = "\ufeff\u200b\u200e\u200f"


def trimmed(text: str) -> str:
    return text.strip().strip(_INVISIBLE).strip() if not text.isascii() else text.strip()


def fields_of(cells: Mapping[str, Any], layout: ColumnMapping, decimal_mark: str | None) -> dict[str, Any]:
    """Raises JobError. Without a known `decimal_mark`, 1.000 could be one or a thousand."""
    fields: dict[str, Any] = {}
    for column, field in layout.fields.items():
        value = cells[column]
        if isinstance(value, str):
            value = trimmed(value)
            if value.lower() in _MISSING and (field != "job_id" or not value):
                continue
            try:
                value = _READERS[field](value, decimal_mark)
            except ValueError as error:
                raise invalid_row(f"{column} is {redact_url(value)[:60]!r}, {error}") from None
        elif _is_missing(value):
            continue
        elif field == "job_id" and type(value) is int:
            value = str(value)
        fields[field] = value
    if "url" not in fields:
        raise invalid_row("the url is blank")
    if extras := {key: cells[column] for column, key in layout.extras.items() if not _is_missing(cells[column])}:
        fields["metadata"] = _merged(fields.get("metadata", {}), extras)
    return fields


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _merged(metadata: object, extras: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(metadata, dict):
        raise invalid_row("metadata must be a JSON object")
    if both := [key for key in extras if key in metadata]:
        raise invalid_row(f"{both[0]!r} is both a column and a key of `metadata`; rename one")
    return metadata | extras


def plain_decimal_mark(text: str) -> str | None:
    """The mark in a number such as 0,5, which cannot be a thousands mark."""
    match = re.fullmatch(r"\d+([.,])\d+", text)
    return match[1] if match and not _THREE_DECIMALS.fullmatch(text) else None


def _number(text: str, mark: str | None) -> float:
    text = unicodedata.normalize("NFKC", text)
    if mark is None and _THREE_DECIMALS.fullmatch(text):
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
    # pandas writes a column of dicts as Python, not as JSON.
    for read in (json.loads, lambda python: json.loads(json.dumps(ast.literal_eval(python)))):
        try:
            if isinstance(metadata := read(text), dict):
                return metadata
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise ValueError("which is not a JSON object; to keep it as text, give the column another name")


_READERS: dict[str, Callable[[str, str | None], Any]] = {
    "schema_version": _whole,
    "url": lambda text, _: text,
    "job_id": lambda text, _: text,
    "start_frame": _whole,
    "end_frame": _whole,
    "start_seconds": _seconds,
    "end_seconds": _seconds,
    "tasks": _tasks,
    "metadata": _metadata,
}
