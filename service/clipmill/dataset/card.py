"""The dataset card: what the set holds, how it was made, and how to load it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import yaml

from clipmill.dataset.layout import DUPLICATES, FAILED, INDEX
from clipmill.dataset.options import Options, SetFormat
from clipmill.dataset.rows import VERSION, maker_of, subtitle_suffix
from clipmill.schema.result import Result

_MAKER = "recipe recipe_hash model revision"
_GROUPS = {
    "split": ("Split",),
    "category": ("Category",),
    "frames width height": ("Frames", "Width", "Height"),
    _MAKER: ("Recipe", "Recipe's hash", "Model", "Revision"),
}
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![a-zA-Z0-9])_")
_MOST_LINES = 100


class Card:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.clips: defaultdict[str, Counter[tuple[Any, ...]]] = defaultdict(Counter)
        self._seconds: defaultdict[tuple[str, tuple[str, ...]], float] = defaultdict(float)
        self._timed: set[str] = set()

    def add(self, rows: pa.Table, timed: Iterable[str]) -> None:
        self._timed.update(timed)
        columns = rows.select(["seconds", "result", *" ".join(_GROUPS).split()]).to_pydict()
        for group in _GROUPS:
            names = ["seconds", "result", *group.split()]
            for seconds, result, *cells in zip(*(columns[name] for name in names), strict=True):
                for line in dict.fromkeys([tuple(cells), *(_makers(result) if group == _MAKER else ())]):
                    self.clips[group][line] += 1
                    self._seconds[group, line] += seconds

    def shapes(self) -> list[dict[str, int]]:
        counts = sorted(self.clips["frames width height"].items())
        return [dict(zip(("frames", "width", "height", "clips"), (*shape, n), strict=True)) for shape, n in counts]

    def text(self, failed: int, dropped: int, estimate: str) -> str:
        options, splits = self._options, sorted(split for (split,) in self.clips["split"])
        files = "*.tar" if options.format is SetFormat.WEBDATASET else "**"
        data_files = [{"split": split, "path": f"{split}/{files}"} for split in splits]
        head = {
            "annotations_creators": ["machine-generated"],
            "tags": ["video", "clipmill"],
            "clipmill_pack_version": VERSION,
            "configs": [{"config_name": "default", "data_files": data_files}],
        }
        load = "FOLDER" if options.format is SetFormat.WEBDATASET else '"videofolder", data_dir=FOLDER'
        paragraphs = [
            f"---\n{yaml.safe_dump(head, sort_keys=False)}---",
            "# Video clips with model-made labels",
            "**The labels are model-made, and may be wrong.** The videos keep the licences of their sources.",
            *map(self._table, _GROUPS),
            *(["## How wrong the labels are", estimate.strip()] if estimate else []),
            "## How it was made",
            "\n".join(f"- {fact}" for fact in self._facts(failed, dropped)),
            "## Loading it",
            f"```python\nfrom datasets import load_dataset\n\nclips = load_dataset({load})\n```",
            f"`{INDEX}` has a row for each clip. Its column `result` holds all of the clip's labels as JSON.",
        ]
        return "\n\n".join(paragraphs) + "\n"

    def _table(self, group: str) -> str:
        commonest = self.clips[group].most_common(_MOST_LINES)
        lines = [[*_GROUPS[group], "Clips", "Hours"]]
        lines.append(["---"] * len(lines[0]))
        for cells, count in commonest:
            hours = self._seconds[group, cells] / 3600
            lines.append(
                [*(_plain(str(cell)) for cell in cells), f"{count:,}", f"{hours:,.{1 if hours >= 10 else 4}f}"]
            )
        more = len(self.clips[group]) - len(commonest)
        return "\n".join(f"| {' | '.join(line)} |" for line in lines) + bool(more) * f"\n\nRarer ones: {more:,}."

    def _facts(self, failed: int, dropped: int) -> Iterable[str]:
        options, encoding = self._options, self._options.encoding
        if self.clips[_MAKER].total() > self.clips["split"].total():
            yield "A clip counts under each recipe and model that labelled it. Its own fields name those of its text."
        if options.events:
            yield f"Each clip is one event of the task {_plain(options.events)}, out of a longer labelled clip."
        for task in sorted(self._timed):
            yield f"`KEY.{subtitle_suffix(task)}` has the timed texts of the task {_plain(task)}, as WebVTT."
        if encoding.fps:
            yield f"Each clip shows its labelled range at {float(encoding.fps):.5g} frames a second."
        else:
            yield "Each clip holds the frames of its labelled range, at their own times."
        if encoding.frames:
            yield f"Each is {' or '.join(map(str, encoding.frames))} frames long, and lost at most its last fifth."
        yield f"Clips are H.264. Their CRF is {encoding.crf} and their preset {encoding.preset}, unless `copied`."
        yield "Sound is kept. The labels describe only the pictures." if encoding.sound else "Sound is left out."
        if encoding.size:
            yield f"The shorter side is at most {encoding.size} pixels."
        if encoding.multiple_of:
            yield f"The sides are cropped to multiples of {encoding.multiple_of}."
        if encoding.crop_borders:
            yield "Black borders are cropped."
        if options.validation:
            yield "No source video is in both splits, nor is a clip and a copy of it that was found."
        if options.drop_duplicates or dropped:
            yield f"Near-duplicates that were dropped: {dropped:,}. `{DUPLICATES}` lists them."
        yield f"Clips that could not be cut: {failed:,}. `{FAILED}` lists them."


def _makers(doc: str) -> list[tuple[Any, ...]]:
    """Nothing if the row's own fields tell all. Most results have one maker, and are not worth parsing."""
    if '"origin":' not in doc and '"written_by":' not in doc:
        return []
    result = Result.model_validate_json(doc)
    return sorted(maker_of(result, task) for task in ("", *result.details.origin, *result.details.written_by))


def _plain(text: str) -> str:
    """A user's text, which must not be read as Markdown or HTML."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split())) or "none"
