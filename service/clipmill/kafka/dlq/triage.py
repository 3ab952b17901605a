"""Dead letters as a person may see them: counted, or one by one without credentials."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from clipmill.kafka.client.records import Record
from clipmill.kafka.dlq.letters import DeadLetter, json_object
from clipmill.kafka.dlq.states import LetterState
from clipmill.redact import redact_text, redact_url
from clipmill.schema.job import MAX_NESTING

_TEXT_LIMIT = 2000
_EPOCH = datetime.fromtimestamp(0, UTC)
_LAST_MS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // timedelta(milliseconds=1)


class Count(NamedTuple):
    code: str
    host: str
    waiting: int
    replayed: int
    closed: int
    """Dismissed, or labelled since."""


def count_letters(letters: Iterable[tuple[DeadLetter, LetterState]]) -> list[Count]:
    """By code and host, the most numerous first."""
    kinds = defaultdict[tuple[str, str], Counter[LetterState]](Counter)
    for letter, state in letters:
        kinds[letter.failure.error.code, _host(letter.failure.url)][state] += 1
    rows = []
    for (code, host), states in kinds.items():
        waiting, replayed = states[LetterState.OPEN], states[LetterState.REPLAYED]
        rows.append(Count(code, host, waiting, replayed, states.total() - waiting - replayed))
    return sorted(rows, key=lambda row: (-row.waiting, -row.replayed, row.code, row.host))


def _host(url: str | None) -> str:
    if url is None:
        return "(unknown)"
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        return "(unknown)"
    return (parts.hostname if "://" in url else None) or "(local)"


def describe_letter(letter: DeadLetter, job: Record | None, state: LetterState) -> dict[str, Any]:
    """`job` is the record that failed. Its headers are only named, since any of them may be a secret."""
    failed_at = _EPOCH + timedelta(milliseconds=min(max(letter.record.timestamp_ms, 0), _LAST_MS))
    return {
        "job_id": redact_text(letter.failure.job_id),
        "failed_at": failed_at.isoformat(timespec="seconds"),
        "error": _redacted(letter.failure.error.model_dump(exclude_none=True)),
        "partial_answers": letter.failure.partial_answers,
        "job": job and _readable(job.value),
        "key": job and _readable(job.key),
        "headers": [name for name, _ in (job or letter.record).own_headers()],
        "source": letter.source and str(letter.source),
        "letter": str(letter.record.source),
        "incomplete": letter.incomplete,
        "replays": letter.replays,
        "replayed": state is LetterState.REPLAYED,
        "state": state,
        "submission": letter.submission,
    }


def _readable(data: bytes | None) -> Any:
    if data is None:
        return None
    if fields := json_object(data):
        return _redacted(fields)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        return f"({len(data)} bytes that are not UTF-8 text)"  # A URL in another encoding could not be redacted.
    for escaped in ("\\/", "\\u0026", "\\u003d"):
        text = text.replace(escaped, json.loads(f'"{escaped}"'))
    return redact_text(text)[:_TEXT_LIMIT]


def _redacted(value: Any, depth: int = 0) -> Any:
    if depth > MAX_NESTING:
        return "(nested too deeply)"
    if isinstance(value, dict):
        return {redact_text(key): _redacted(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, depth + 1) for item in value]
    return redact_text(redact_url(value)) if isinstance(value, str) else value
