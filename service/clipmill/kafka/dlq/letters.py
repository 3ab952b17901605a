"""The dead letter: a copy of the job's record, with the diagnosis in headers."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from clipmill.errors import JobError
from clipmill.kafka.client.reader import read_topic
from clipmill.kafka.client.records import REPLAYS_HEADER, RESERVED_PREFIX, SUBMISSION_HEADER, Message, Record
from clipmill.redact import redact_url
from clipmill.schema.failure import Diagnosis, Failure
from clipmill.schema.parse import parse_job
from clipmill.schema.result import Source
from clipmill.settings.kafka import KafkaSettings

_VERSION = 1
_PARTIAL_ANSWERS_BYTES = 16 << 10


def dead_letter(record: Record, failure: Failure, topic: str, fits: Callable[[Message], bool]) -> Message:
    """The fullest letter that fits."""
    source = record.source
    essentials = {
        "schema_version": _VERSION,
        "error.code": failure.error.code,
        "source.topic": source.topic,
        "source.partition": source.partition,
        "source.offset": source.offset,
        "replays": record.number(REPLAYS_HEADER) or 0,
    }
    diagnosis = {
        **essentials,
        "job_id": failure.job_id,
        "submission": record.header(SUBMISSION_HEADER),
        "error.message": failure.error.message,
        "error.stage": failure.error.stage,
        "error.task": failure.error.task,
        "error.answer": failure.error.answer,
        "partial_answers": _bounded(failure.partial_answers or {}),
    }
    copy = record.copy_to(topic, _headers(diagnosis, incomplete=not record.copies_exactly))
    if fits(copy):
        return copy
    pointer = Message(topic, None, b"", _headers(diagnosis, incomplete=True))
    return pointer if fits(pointer) else Message(topic, None, b"", _headers(essentials, incomplete=True))


def _headers(fields: Mapping[str, object], *, incomplete: bool) -> list[tuple[str, bytes]]:
    fields = {**fields, "incomplete": "true" if incomplete else None}
    return [(RESERVED_PREFIX + name, _utf8(str(value))) for name, value in fields.items() if value is not None]


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _bounded(answers: Mapping[str, Any]) -> str | None:
    """As JSON, leaving out the longest answers until the rest fit."""
    kept = dict(answers)
    while len(_utf8(text := json.dumps(kept, ensure_ascii=False))) > _PARTIAL_ANSWERS_BYTES:
        del kept[max(kept, key=lambda task: len(json.dumps(kept[task])))]
    return text if kept else None


def json_object(text: bytes | str | None) -> dict[str, Any]:
    """The fields of what may be a JSON object; none if it is not."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text or ""), dict):
            return fields
    return {}


def named_recipe(job: Record) -> str | None:
    """The job's `recipe`. Most jobs have none, and are not parsed."""
    with suppress(JobError):
        return parse_job(job.value).recipe if b'"recipe"' in (job.value or b"") else None
    return None


@dataclass(frozen=True)
class DeadLetter:
    record: Record
    """The letter itself. Unless it is incomplete, its key and value are the job's, credentials and all."""
    failure: Failure
    source: Source | None
    """Where the job stood. None if the letter was not written by a worker, or by one of a later format."""
    replays: int
    """How often the job had been replayed before it failed this time."""
    incomplete: bool

    @property
    def submission(self) -> str | None:
        return self.record.header(SUBMISSION_HEADER)

    @classmethod
    def of(cls, record: Record) -> Self:
        """Any record can be read as a letter. One without a diagnosis has the code `unknown`."""

        def field(name: str) -> str | None:
            return record.header(RESERVED_PREFIX + name)

        topic = field("source.topic")
        partition, offset = (
            record.number(RESERVED_PREFIX + "source.partition"),
            record.number(RESERVED_PREFIX + "source.offset"),
        )
        source = None
        if (
            topic
            and partition is not None
            and offset is not None
            and (record.number(RESERVED_PREFIX + "schema_version") or 1) <= _VERSION
        ):
            source = Source(topic=topic, partition=partition, offset=offset)
        url = json_object(record.value).get("url")
        failure = Failure(
            job_id=field("job_id") or str(source or record.source),
            url=_utf8(redact_url(url)).decode() if isinstance(url, str) else None,
            error=Diagnosis(
                code=field("error.code") or "unknown",
                message=field("error.message") or "",
                stage=field("error.stage"),
                task=field("error.task"),
                answer=field("error.answer"),
            ),
            partial_answers=json_object(field("partial_answers")) or None,
        )
        return cls(
            record, failure, source, record.number(RESERVED_PREFIX + "replays") or 0, field("incomplete") is not None
        )


def read_dead_letters(settings: KafkaSettings, offsets: Mapping[int, range] | None = None) -> Iterator[DeadLetter]:
    """The letters that the topic holds now, replayed or not. See `read_topic`."""
    return map(DeadLetter.of, read_topic(settings, settings.dead_letters_topic, offsets))
