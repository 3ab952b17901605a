"""From what a scan says of each frame to the shots that are kept. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from clipmill.settings.split import SplitSettings
from clipmill.video.lengths import pieces
from clipmill.video.shots.marks import Mark
from clipmill.video.shots.motion import camera_motion
from clipmill.video.timeline import Timeline, split

OUTCOMES = ("kept", "too_short", "transition", "black")
# Matroska and FLV round times to the millisecond.
_ROUNDING = 0.0011


@dataclass(frozen=True, eq=False)
class Scan:
    timeline: Timeline
    marks: NDArray[np.uint8]  # a `Mark` for each frame
    steps: NDArray[np.void]  # of `motion.STEP`, in time order


@dataclass(frozen=True, slots=True)
class Shot:
    start_frame: int
    end_frame: int  # inclusive
    camera_motion: str | None = None
    outcome: str = "kept"  # one of OUTCOMES


@dataclass(frozen=True)
class Found:
    shots: list[Shot]
    seconds: dict[str, float]  # by each of OUTCOMES; they add up to the span's length
    dropped: list[Shot] = field(default_factory=list)


def find_shots(parts: Sequence[Scan], settings: SplitSettings) -> Found:
    """From the scans of a span's consecutive parts."""
    first, tick = parts[0].timeline.first, parts[0].timeline.tick
    ticks = np.concatenate([*(part.timeline.ticks[:-1] for part in parts), parts[-1].timeline.ticks[-1:]])
    marks, steps = np.concatenate([part.marks for part in parts]), np.concatenate([part.steps for part in parts])
    kinds = np.where(marks == Mark.CUT, np.uint8(Mark.SHOT), marks)
    edges = np.flatnonzero((kinds[1:] != kinds[:-1]) | (marks[1:] == Mark.CUT)) + 1

    def shot(start: int, end: int) -> Shot:
        own = steps[slice(*np.searchsorted(steps["first"], [start, end]))]
        own = own[own["last"] <= end]
        lengths = (ticks[own["last"] - first] - ticks[own["first"] - first]) * float(tick)
        return Shot(start, end, camera_motion(own["move"], lengths))

    shots: list[Shot] = []
    dropped: list[Shot] = []
    seconds = dict.fromkeys(OUTCOMES, 0.0)

    def count(start: int, stop: int, outcome: str) -> None:
        seconds[outcome] += float(int(ticks[stop - first] - ticks[start - first]) * tick)
        if outcome == "kept":
            shots.append(shot(start, stop - 1))
        elif start < stop:
            dropped.append(Shot(start, stop - 1, outcome=outcome))

    for start, stop in pairwise([0, *edges.tolist(), len(marks)]):
        frames, is_shot = Timeline(first + start, ticks[start : stop + 1].data, tick), kinds[start] == Mark.SHOT
        reached = frames.first
        for begin, end in _clips(frames, settings) if is_shot else ():
            count(reached, begin, "too_short")
            count(begin, reached := end + 1, "kept")
        count(reached, frames.last + 1, "too_short" if is_shot else Mark(kinds[start]).name.lower())
    return Found(shots, {name: round(length, 3) for name, length in seconds.items()}, dropped)


def _clips(shot: Timeline, settings: SplitSettings) -> list[tuple[int, int]]:
    """The first and last frame of each."""
    if settings.frames:
        fps = Fraction(settings.fps).limit_denominator(1001) if settings.fps else None
        found = pieces(shot.ticks, shot.tick, settings.frames, fps)
        return [(shot.first + piece[0], shot.first + piece[-1]) for piece in found]
    return [] if shot.duration < settings.min_seconds - _ROUNDING else _divided(shot, settings.max_seconds + _ROUNDING)


def _divided(frames: Timeline, longest: float) -> list[tuple[int, int]]:
    """The first and last frame of each of as few even parts as are short enough."""
    parts = split(frames, min(math.ceil(frames.duration / longest) or 1, frames.count))
    if any(part.end_seconds - part.start_seconds > longest for part in parts):
        # A part ends where a frame does, which is up to a frame late.
        spare = longest - float(np.diff(frames.ticks).max() * frames.tick)
        parts = split(frames, min(math.ceil(frames.duration / max(spare, longest / 4)), 4 * frames.count))
    return [(part.start_frame, part.end_frame) for part in parts]
