"""Rows that a known program wrote, and that would be misread if they were taken as they stand."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote_plus

from clipmill.manifests.cells import read_cell, trimmed
from clipmill.manifests.columns import ManifestColumns
from clipmill.manifests.listing import VIDEO, video_rows
from clipmill.manifests.nested import values_at
from clipmill.manifests.ranges import RANGE_FIELDS
from clipmill.manifests.row import Note, RawRow, invalid_row
from clipmill.schema.job import RESERVED_NAMES
from clipmill.schema.parse import job_from_fields

_CLIP = frozenset(
    {"schema_version", "job_id", "url", "start_frame", "end_frame", "start_seconds", "end_seconds", "metadata"}
)
_SCENE_LIST = frozenset({"Scene Number", "Start Frame", "End Frame", "Length (frames)"})
_OF_OUTCOMES = ("details.recipe.hash", "error.code")
# An inventory quotes every cell. After the bucket and the encoded key come a size, a date, a version or nothing.
_INVENTORY_LINE = re.compile(
    rf'"(?!(?i:url|bucket)"|[^"]*{VIDEO}")([a-z0-9.-]{{3,63}})","[\w%+/.*~-]+"(,"[^"]*")*', re.A
)
_NOT_CURRENT = (["false", "false"], ["false", "true"], ["true", "true"])
_AGAINST_FORMULAS = re.compile(r"^'(?=\s*[=+\-@＝＋－＠])")


def keyed_rows(raw: RawRow, columns: ManifestColumns) -> list[RawRow]:
    """An object of objects by video id gives a row for each, with the id as the column `key`. Other rows stay."""
    if not isinstance(cells := raw.cells, dict) or "url" in cells or raw.text is None:
        return [raw]
    entries = cells["database"] if isinstance(cells.get("database"), dict) else cells  # as ActivityNet nests them
    is_keyed = all(isinstance(entry, dict) for entry in entries.values())
    # Label Studio keeps a task's columns under `data`.
    if not entries or not is_keyed or "data" in entries or any(map(columns.is_named, {*cells, *entries})):
        return [raw]
    return [RawRow(raw.number, {"key": key} | entry) for key, entry in entries.items()]


def inventory_rows(head: Iterable[str], file: Iterable[str], base: str | None, note: Note) -> Iterator[RawRow] | None:
    """None unless it is an S3 inventory. A first line of column names would differ from the next in its first cell."""
    found = [_INVENTORY_LINE.fullmatch(line) for line in [*filter(None, map(trimmed, head))][:5]]
    if not all(found) or len({match[1] for match in found if match}) != 1:
        return None
    note("read as an S3 inventory, whose keys are URL-encoded")
    # With versions, the next cells are VersionId, IsLatest and IsDeleteMarker.
    current = (cells for cells in csv.reader(file) if len(cells) > 1 and cells[3:5] not in _NOT_CURRENT)
    urls = (("" if base else f"s3://{bucket}/") + unquote_plus(key) for bucket, key, *_ in current)
    return video_rows(urls, note)


def adapted(cells: dict[str, Any], columns: ManifestColumns, note: Note) -> dict[str, Any]:
    """The cells as clipmill means them. Raises JobError."""
    if is_outcome(cells):
        return _clip_of_outcome(cells, columns, note)
    return _scene(cells, columns, note) if cells.keys() >= _SCENE_LIST else cells


def is_outcome(cells: dict[str, Any]) -> bool:
    """A result or a failure: nested, as in JSON, or as the columns of an export."""
    marks = (value for path in _OF_OUTCOMES for value in values_at(cells, path))
    return cells.keys() >= {"schema_version", "job_id"} and any(marks)


def _clip_of_outcome(cells: dict[str, Any], columns: ManifestColumns, note: Note) -> dict[str, Any]:
    clip = {path: value for path in columns.kept if path not in cells for value in values_at(cells, path)}
    for name, cell in cells.items():
        value = _AGAINST_FORMULAS.sub("", cell) if isinstance(cell, str) and cells["schema_version"] == "1" else cell
        if name in _CLIP or columns.is_named(name):
            clip.setdefault(name, value)
        elif name.startswith("metadata.") and value is not None:
            *parents, key = name.split(".")
            place = clip
            for parent in parents:
                if not isinstance(place.get(parent), dict):
                    place[parent] = {}
                place = place[parent]
            place[key] = value
    if isinstance(cells.get("details"), dict):
        vectors = made if isinstance(made := cells["details"].get("embedded_by"), dict) else {}
        clip["answers"] = {name: cells[name] for name in cells if name not in (*RESERVED_NAMES, *vectors)} or None
    elif "details.recipe.hash" in cells:
        note("a CSV file does not keep the types of answers, so its jobs have none; export JSON Lines or Parquet")
    if not columns.template and str(clip.get("url")).lower().startswith(("http:", "https:")):
        note("results hold URLs without credentials. If these need some, add them: --url-template '{url}?token=...'")
    has_range = any(clip.get(end) is not None for end in RANGE_FIELDS)
    if not has_range and clip["job_id"] != job_from_fields({"url": clip.get("url") or "?"}).id:
        raise invalid_row(
            "this is a failure, which does not say what range its job had; "
            "run the first manifest again, with `reconcile --missing` or `label --resume`"
        )
    return clip


def _scene(cells: dict[str, Any], columns: ManifestColumns, note: Note) -> dict[str, Any]:
    """PySceneDetect's first frame is 1 since version 0.6 and was 0 before. Its end and length never changed."""
    ends = {name for name in cells if name.startswith(("Start ", "End "))}
    frames = {}
    if not any(columns.field_of(name) for name in ends - _SCENE_LIST) and columns.field_of("End Frame"):
        note("read as PySceneDetect's scene list: its frames are changed to count from 0")
        end, length = (read_cell(name, str(cells[name]), "end_frame", ".") for name in ("End Frame", "Length (frames)"))
        frames = {"Start Frame": end - length, "End Frame": end - 1}
    kept = {name for name in ends - frames.keys() if not columns.is_mapped(name)}
    return {f"metadata.{name}" if name in kept else name: value for name, value in (cells | frames).items()}
