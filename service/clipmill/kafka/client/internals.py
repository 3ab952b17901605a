"""Mend kafka-python 3.0.12 where it cannot get past a record that a broker may well hold, or raises a false alarm."""

import logging
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.errors import UnstableOffsetCommitError
from kafka.record.default_records import DefaultRecordBatch

_read_record = DefaultRecordBatch._read_msg
_holds_abort_marker = Fetcher.PartitionRecords._contains_abort_marker


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBytes(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _read_record_with_any_header_name(batch: Any) -> Any:
    """A header name that is not UTF-8 raises, with no word of which record it was, and the next poll never returns."""
    try:
        return _read_record(batch)
    except UnicodeDecodeError:
        batch._buffer = _LenientBytes(batch._buffer)
        return _read_record(batch)


def _holds_abort_marker_unless_empty(records: Any, batch: Any) -> bool:
    """Compaction leaves a producer's last transaction marker as an empty batch, which raises."""
    return bool(batch.records_count and _holds_abort_marker(records, batch))


def _is_news(entry: logging.LogRecord) -> bool:
    """Waiting for a dead worker's transaction to abort is logged as an unknown error, ten times a second."""
    return not any(isinstance(argument, UnstableOffsetCommitError) for argument in entry.args or ())


def apply() -> None:
    logging.getLogger("kafka.coordinator.consumer").addFilter(_is_news)
    DefaultRecordBatch._read_msg = _read_record_with_any_header_name
    Fetcher.PartitionRecords._contains_abort_marker = _holds_abort_marker_unless_empty
