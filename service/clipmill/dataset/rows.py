"""What is stored about each clip: as `KEY.json`, and as a row of the index and of a video folder's metadata."""

import hashlib
import re
from typing import Any

import pyarrow as pa

from clipmill.schema.result import Result
from clipmill.video.cut import Cut

VERSION = 1
Row = dict[str, Any]

# `datasets` takes the types of all `KEY.json` files from the first five. So no value is null, a list or an object.
SCHEMA = pa.schema(
    {
        "schema_version": pa.int64(),
        **dict.fromkeys(("key", "job_id", "url"), pa.string()),
        **dict.fromkeys(("start_frame", "end_frame", "frames", "width", "height"), pa.int64()),
        "seconds": pa.float64(),
        **dict.fromkeys(("sound", "copied"), pa.bool_()),
        **dict.fromkeys(("text", "category", "recipe", "recipe_hash", "model", "revision", "result"), pa.string()),
    }
)

_SAFE = re.compile(r"[a-z0-9]+(?:[-_][a-z0-9]+)*")
_LONGEST_KEY = 64


def key_of(job_id: str) -> str:
    """The id itself if it is safe in a tar file and on any disk. No such id holds `--`, so no two ids share a key."""
    if len(job_id) <= _LONGEST_KEY and _SAFE.fullmatch(job_id):
        return job_id
    readable = "-".join(_SAFE.findall(job_id.lower()))[:38].rstrip("-_") or "clip"
    return f"{readable}--{hashlib.sha256(job_id.encode()).hexdigest()[:24]}"


def _answers(result: Result, usual: str) -> dict[str, Any]:
    """The usual task comes first, and then the first pass's. A table's columns do not keep that order."""
    times = {task: made.labelled_at or "" for task, made in result.details.origin.items()}
    return dict(sorted(result.answers.items(), key=lambda item: (item[0] != usual, times.get(item[0], ""))))


def text_of(result: Result, task: str | None) -> str:
    """That task's answer. With no task, the caption, or else the first answer that is text."""
    texts = {name: answer for name, answer in _answers(result, "caption").items() if isinstance(answer, str)}
    return texts.get(task, "") if task else next(iter(texts.values()), "")


def row_of(result: Result, cut: Cut, text_task: str | None) -> Row:
    details = result.details
    categories = (each.get("primary_category") for each in _answers(result, "tag").values() if isinstance(each, dict))
    return {
        "schema_version": VERSION,
        "key": key_of(result.job_id),
        **result.model_dump(include={"job_id", "url", "start_frame", "end_frame"}),
        "frames": cut.frames,
        "width": cut.width,
        "height": cut.height,
        "seconds": round(cut.seconds, 6),
        "sound": cut.sound,
        "copied": cut.copied,
        "text": text_of(result, text_task),
        "category": str(next(filter(None, categories), "")),
        "recipe": details.recipe.name,
        "recipe_hash": details.recipe.hash,
        "model": details.model.name,
        "revision": details.model.revision or "",
        "result": result.to_json().decode(),
    }
