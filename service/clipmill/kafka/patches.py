"""Mend two places where kafka-python 3.0.12 cannot get past a record that a broker may well hold."""

from typing import Any

from kafka.consumer.fetcher import Fetcher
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


def apply() -> None:
    DefaultRecordBatch._read_msg = _read_record_with_any_header_name
    Fetcher.PartitionRecords._contains_abort_marker = _holds_abort_marker_unless_empty
