"""The one rule for other columns: if a row gives no range, a column that looks like one is refused."""

import difflib
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from clipmill.manifests.columns import ManifestColumns, column_option, listed
from clipmill.manifests.nested import leaves
from clipmill.manifests.ranges import PAIRS, pairs_in
from clipmill.manifests.row import ColumnMapping, Unclear

_UNIT = r"_?(frames?|frm|f|time|timestamps?|timecode|tc|ts|t|seconds?|secs?|s|ms|pts|idx|index|offset|pos|at|num|no|id)"
_UNITS = rf"({_UNIT}){{0,3}}"
_OF = rf"(clip|segment|seg|scene|shot|trim|cut|video)?({_UNIT})?_?"
# What a name suggests, once its words are joined by `_`. Short words, as in `size_in_frames`, count in fewer places.
_NAMES = {
    "start": rf"(.*_|{_OF})((start|begin)s?{_UNITS}|(from|first){_UNIT})|{_OF}(from|in|onset|offset){_UNITS}"
    r"|t_?0|ss|(开始|起始|起点).*",
    "end": rf"(.*_|{_OF})((end|stop|finish)s?{_UNITS}|(to|last){_UNIT})|{_OF}(to|out|until){_UNITS}"
    r"|t_?1|(结束|终止|截止|终点).*",
    "duration": rf"{_OF}(duration|dur|seconds|length|n_?frames|num_?frames|frame_?count|frames|时长){_UNITS}",
    "range": rf".*(time|stamp|span|range|interval|segment|window|clip|scene|shot|cut|moment|frame)s?({_UNIT})?",
}
_TIME = re.compile(r"[\s\[('\"]*(?!\d{4}[-/]\d+[-/])\d{1,8}(?!\d)")  # Neither a date, nor seconds since 1970.
# Under any name: `['0:00:02', '0:00:04']`, and Charades' `c092 2.0 4.0`.
_PLAINLY_A_RANGE = re.compile(r"\W*\d+:\d\d[\d:.,]*[^\w:.,]\W*\d+:\d\d|[^\W\d]\w* \d+\.\d+ \d+\.\d+(;|$)")


@lru_cache(maxsize=8192)
def _suggested(path: str) -> tuple[str | None, str]:
    """The part of a range, and its unit."""
    name = "_".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_a-zA-Z]+", path.rpartition(".")[2][-80:])).lower()
    name = next(iter(difflib.get_close_matches(name, sum(PAIRS.values(), ()), cutoff=0.88)), name)
    unit = "frame" if re.search("frame|frm|idx|index", name) else "ms" if re.search("(_|^)ms$", name) else "seconds"
    return next((part for part, names in _NAMES.items() if re.fullmatch(names, name)), None), unit


def refuse_unmapped_range(cells: Mapping[str, Any], layout: ColumnMapping, columns: ManifestColumns) -> None:
    """Raises Unclear. Only the user knows whether the videos are uncut, or were cut at this range."""
    given = {field.partition("_")[0] for field in layout.fields.values()}
    if "range" in given or ("start" in given and given & {"end", "duration"}):
        return
    found: dict[str, tuple[str, str]] = {}
    for path, value in leaves({name: cells[name] for name, key in layout.extras.items() if name == key}):
        (part, unit), text = _suggested(path), str(value)[:80]
        if (_PLAINLY_A_RANGE.match(text) or (part in ("duration", "range") and _TIME.match(text))) and pairs_in(value):
            part = "range"
        elif part is None or (part == "range" and path.lower() not in ("range", "span")) or not _TIME.match(text):
            continue
        if not (columns.is_mapped(path) or columns.is_named(path)):
            found[path] = part, unit
    if "start" not in given | {part for part, _ in found.values()}:  # A length alone is the video's.
        found = {path: meaning for path, meaning in found.items() if meaning[0] != "duration"}
    if found:
        targets = {
            path: f"{part}_{unit}".replace("range_frame", "range_frames") for path, (part, unit) in found.items()
        }
        raise Unclear(
            f"{listed([*found])} {'look' if len(found) > 1 else 'looks'} like a range. To label only that range, give "
            f"{' '.join(column_option(*pair) for pair in targets.items())} (check the unit). If the videos are "
            f"already cut, give {' '.join(column_option(path, 'metadata') for path in found)}"
        )
