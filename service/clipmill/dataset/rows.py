"""What is stored about each clip: as `KEY.json`, and as a row of the index and of a video folder's metadata."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from clipmill.dataset.options import Options
from clipmill.dataset.template import template_of
from clipmill.dataset.timed import Excerpt, webvtt
from clipmill.labels.makers import Maker
from clipmill.redact import redact_json
from clipmill.schema.result import Result
from clipmill.schema.timed import TimedText, is_timed
from clipmill.video.cut import Cut, hash_of
from clipmill.video.image.perceptual_hash import BITS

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
INDEX_SCHEMA = pa.schema([*SCHEMA, ("split", pa.string()), ("shard", pa.string())])

_SAFE = re.compile(r"[a-z0-9]+(?:[-_][a-z0-9]+)*")
_LONGEST_KEY = 64
# A later pass may sample other frames, which changes a hash's other half much. Other footage differs in about 64 bits.
_AVERAGE_PICTURE, _RESAMPLED_BITS = int("10" * (BITS // 2), 2), 36


@dataclass(frozen=True)
class PlannedClip:
    """A row of the labels or, with `--events`, one event of it."""

    job_id: str
    event_id: str  # what the event adds to the job id, from its times. Empty for a whole clip
    event_path: tuple[str, int] | None  # its task, and its place in the answer
    digest: str  # of its labels, and of what is made from them
    doc: str

    @cached_property
    def result(self) -> Result:
        return Result.model_validate_json(self.doc)

    @property
    def event(self) -> TimedText | None:
        return self.result.answers[self.event_path[0]][self.event_path[1]] if self.event_path else None

    def subtitles(self, tasks: Iterable[str], seconds: float, offset: float) -> dict[str, str]:
        """Each task's WebVTT, by the end of its file's name."""
        return {
            subtitle_suffix(task): webvtt(Excerpt(seconds, offset, self.event).cues(self.result.answers.get(task)))
            for task in tasks
        }


def key_of(job_id: str) -> str:
    """The id itself if it is safe in a tar file and on any disk. No such id holds `--`, so no two ids share a key."""
    if len(job_id) <= _LONGEST_KEY and _SAFE.fullmatch(job_id):
        return job_id
    readable = "-".join(_SAFE.findall(job_id.lower()))[:38].rstrip("-_") or "clip"
    return f"{readable}--{hashlib.sha256(job_id.encode()).hexdigest()[:24]}"


def subtitle_suffix(task: str) -> str:
    return f"{key_of(task)}.vtt"


def _answers(result: Result, usual: str) -> dict[str, Any]:
    """The usual task comes first, and then the first pass's. A table's columns do not keep that order."""
    times = {task: made.labelled_at or "" for task, made in result.details.origin.items()}
    return dict(sorted(result.answers.items(), key=lambda item: (item[0] != usual, times.get(item[0], ""))))


def text_tasks(result: Result, options: Options) -> list[str]:
    """Those whose answers make the clip's text. By default the caption, or else the first answer that is text."""
    if template := template_of(text := options.wording):
        return [task for path in template.paths if (task := path.partition(".")[0]) in result.answers]
    texts = [name for name, answer in _answers(result, "caption").items() if isinstance(answer, str)]
    return [name for name in texts if name == text] if text else texts[:1]


def _text(result: Result, options: Options, excerpt: Excerpt) -> str:
    if template := template_of(options.wording):
        shown = {task: excerpt.cues(answer) for task, answer in result.answers.items() if is_timed(answer)}
        own = {options.events: [excerpt.event]} if options.events else {}
        return template.fill(result.model_dump(mode="json") | shown | own)
    return "".join(result.answers[task] for task in text_tasks(result, options))


def maker_of(result: Result, task: str) -> Maker:
    """The answer may be from an earlier pass, or by a named model. For no task, it is the newest result's maker."""
    details = result.details
    made = details.origin.get(task) or details
    named = (one for one in details.models.values() if one.name == details.written_by.get(task))
    model = made.model if task in details.origin else next(named, made.model)
    return Maker(made.recipe.name, made.recipe.hash, model.name, model.revision or "")


def row_of(clip: PlannedClip, cut: Cut, options: Options) -> Row:
    return {
        "schema_version": VERSION,
        "key": key_of(clip.job_id + clip.event_id),
        "job_id": clip.job_id,
        "url": clip.result.url,
        "start_frame": cut.start_frame,
        "end_frame": cut.end_frame,
        "frames": cut.frames,
        "width": cut.width,
        "height": cut.height,
        "seconds": round(cut.seconds, 6),
        "sound": cut.sound,
        "copied": cut.copied,
        **_labels(clip.result, options, Excerpt(round(cut.seconds, 6), cut.offset, clip.event)),
    }


def relabelled(row: Row, offset: float, clip: PlannedClip, options: Options) -> Row | None:
    """A packed clip's row with these labels, or None if they are of other footage."""
    stored = Result.model_validate_json(row["result"])
    if not _same_clip(stored, clip.result):
        return None
    labels = _labels(clip.result, options, Excerpt(row["seconds"], offset, clip.event))
    # The same labels come out of a table with their keys in another order, and without nulls or empty objects.
    if _without_blanks(labels["result"]) == _without_blanks(row["result"]):
        labels["result"] = row["result"]
    return row | labels


def _without_blanks(text: str) -> Any:
    return json.loads(text, object_hook=lambda one: {key: each for key, each in one.items() if each not in (None, {})})


def _same_clip(one: Result, other: Result) -> bool:
    """A video may be replaced under its URL, and labelled again."""
    if (one.url, one.start_frame, one.end_frame) != (other.url, other.start_frame, other.end_frame):
        return False
    if one.details.video and other.details.video and one.details.video != other.details.video:
        return False
    if (first := hash_of(one)) and (second := hash_of(other)):
        if one.details.frames == other.details.frames:
            return first == second
        return ((int(first, 16) ^ int(second, 16)) & _AVERAGE_PICTURE).bit_count() <= _RESAMPLED_BITS
    return True


def _labels(result: Result, options: Options, excerpt: Excerpt) -> Row:
    """A set is made to be shared, and a spare column of a manifest may hold a signed URL."""
    result = result.model_copy(update={"metadata": redact_json(result.metadata)})
    categories = (each.get("primary_category") for each in _answers(result, "tag").values() if isinstance(each, dict))
    return {
        "text": _text(result, options, excerpt),
        "category": str(next(filter(None, categories), "")),
        **maker_of(result, next(iter(text_tasks(result, options)), ""))._asdict(),
        "result": result.to_json().decode(),
    }
