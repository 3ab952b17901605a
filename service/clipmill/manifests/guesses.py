"""Guess, from a row's names and values, which columns hold the URL and the range. A guess is only ever offered."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from clipmill.errors import JobError
from clipmill.manifests.cells import CLOCK, is_sentence, read_cell, structured
from clipmill.manifests.columns import ManifestColumns, column_option, name_doubt, unit_of, words
from clipmill.manifests.listing import VIDEO_SUFFIXES
from clipmill.manifests.nested import key_of, paths_in, plain, values_at
from clipmill.manifests.ranges import RANGE_FIELDS, Pair, pairs_in

_STARTS = frozenset({"start", "begin", "from", "in", "onset", "offset", "first"})
_ENDS = frozenset({"end", "stop", "to", "out", "finish", "until", "offset", "last"})
_LENGTHS = frozenset({"duration", "length", "dur"})
_OF_TIME = re.compile(r"time|stamp|span|range|interval|segment|window|clip|scene|shot|cut|moment|frames|sec")
_OF_OTHER_THINGS = re.compile(
    r"(size|shape|dim|res|resolution|ratio|b?box|coord|score|class|label|byte|date|year)e?s?|.*points"
)
_LATEST = 1e8  # Above this, a number is a date.


class RangeGuess(NamedTuple):
    targets: tuple[tuple[str, str], ...]
    """Each column or path, with the target that `--column` would give it."""
    by_name: bool
    """Whether the names speak for it too, and not only the values."""

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.targets]

    @property
    def in_frames(self) -> bool:
        return "frame" in self.targets[0][1]

    @property
    def options(self) -> list[str]:
        return [column_option(name, target) for name, target in self.targets]

    def ranges(self, cells: Mapping[str, Any]) -> list[tuple[float, float]] | None:
        """In frames or in seconds. Empty where the cells are, and None where they hold something else."""
        found = [[v for v in values_at(cells, name) if v not in (None, "")] for name in self.names]
        if len(found) == 1:
            held = [pairs_in(value) for value in found[0]]
            if None in held:
                return None
            pairs = [pair for each in held for pair in ([each] if isinstance(each, Pair) else each or ())]
        else:
            starts, ends = ([item for value in values for item in _items(value)] for values in found)
            pairs = list(map(Pair, starts, ends))
        ranges = [(_number(pair.start), _number(pair.end)) for pair in pairs]
        if self.targets[-1][1] == "duration_seconds":
            ranges = [(start, start + length) for start, length in ranges]
        scale = 1000 if self.targets[0][1] == "start_ms" else 1
        rising = all(0 <= start <= end < _LATEST for start, end in ranges)
        some = not ranges or any(start < end for start, end in ranges)
        return [(start / scale, end / scale) for start, end in ranges] if rising and some else None


def _items(value: Any) -> list[Any]:
    return items if isinstance(items := structured(value), list) else [value]


def _number(value: Any) -> float:
    try:
        return float(read_cell("", str(value), "start_seconds", "."))
    except JobError:
        return float("nan")


def range_guesses(cells: Mapping[str, Any], columns: ManifestColumns) -> list[RangeGuess]:
    """Among the columns that give no field, the likeliest first."""
    free = {name: cell for name, cell in cells.items() if plain(name) != "metadata" and not columns.field_of(name)}
    paths = [path for path in paths_in(free) if not path.startswith("metadata.")]
    guesses = [guess for guess in dict.fromkeys(_possible(cells, paths)) if guess.ranges(cells)]
    # With one file for each camera, the range that counts is that of the camera in the URL.
    in_url = set(words(columns.template.text)) if columns.template else set()
    return sorted(
        guesses, key=lambda g: (g.in_frames, not g.by_name, len(set(words(g.names[0])) - in_url) * bool(in_url))
    )


def _possible(cells: Mapping[str, Any], paths: Sequence[str]) -> Iterator[RangeGuess]:
    def sample(path: str) -> str:
        return str(values_at(cells, path)[:1])[:200]

    def ends(start: str, end: str, by_name: bool) -> RangeGuess:
        unit = "seconds" if CLOCK.search(sample(start)) else unit_of(start)
        return RangeGuess(((start, f"start_{unit}"), (end, f"end_{unit}")), by_name)

    paired = set[str]()
    timely = {path: set(words(path)) for path in paths if not any(map(_OF_OTHER_THINGS.fullmatch, words(path)))}
    for start, own in timely.items():
        partners = [
            end for end, other in timely.items()
            if len(own ^ other) == 2 and (own - other) & _STARTS and (other - own) & _ENDS
        ]  # fmt: skip
        yield from (ends(start, end, True) for end in partners)
        paired.update(partners and [start, *partners])
        if own & {"start", "begin", "offset"} and not partners and unit_of(start) != "frame":
            lengths = [name for name, other in timely.items() if other & _LENGTHS and unit_of(name) == "seconds"]
            for length in lengths[:1]:
                yield RangeGuess(((start, f"start_{unit_of(start)}"), (length, "duration_seconds")), True)
    for start, end in pairwise(paths):
        is_clock = all(CLOCK.fullmatch(str(value)) for path in (start, end) for value in values_at(cells, path))
        if is_clock and not paired & {start, end}:
            yield ends(start, end, False)
    for path in paths:
        by_name = bool(_OF_TIME.search(plain(path)) and path in timely) or bool(CLOCK.search(sample(path)))
        # Without brackets or a decimal point, `3-5` or `Season 1 2` is more likely something else.
        if by_name or (path in timely and re.search(r"^\[['\"]?\[|\d\.\d+\s+\d+\.\d", sample(path))):
            yield RangeGuess(((path, "range_frames" if "frame" in plain(path) else "range_seconds"),), by_name)


def suggested_options(cells: Mapping[str, Any], columns: ManifestColumns) -> list[str]:
    """The likeliest answers to all that is unclear in a row."""
    fields = {name: field for name in cells if (field := columns.field_of(name))}
    answers: dict[str, str] = {}
    has_range = any(field in RANGE_FIELDS and field.startswith(("end", "range", "dur")) for field in fields.values())
    guesses = [] if has_range else [g for g in range_guesses(cells, columns) if not columns.settles(g.names)]
    if guesses:
        answers = {name: "metadata" for name, field in fields.items() if field in RANGE_FIELDS}
        answers |= dict(guesses[0].targets)
    for name in cells:
        if name not in fields and name not in answers and not columns.is_answered(name):
            if doubt := name_doubt(name, fields):
                taken = doubt.target in RANGE_FIELDS and (has_range or bool(guesses))
                answers[name] = "metadata" if taken or is_sentence(cells[name]) else doubt.target
        elif fields.get(name) == "tasks" and is_sentence(cells[name]):
            answers[name] = "metadata"
    has_url = columns.template or "url" in fields.values()
    return [*([] if has_url else [_url_option(cells)]), *(column_option(*answer) for answer in answers.items())]


def _url_option(cells: Mapping[str, Any]) -> str:
    for path in paths_in(cells):
        for value in [item for cell in values_at(cells, path) for item in _items(cell)][:1]:
            if str(value).partition("?")[0].lower().endswith(VIDEO_SUFFIXES) or re.match(r"\w+://", str(value)):
                return column_option(path, "url")
    known = filter(None, (key_of(cells, name) for name in ("youtube_id", "video_id", "video_uid", "key", "id")))
    name = next(known, None) or next((name for name in cells if {"id", "uid"} & set(words(name))), None)
    return column_option(None, f"{{{name}}}.mp4" if name else "video.mp4")
