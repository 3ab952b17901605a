"""Which frames a span means, and which of them to take. Pure."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from clipmill.clip import Span, Window
from clipmill.errors import Code, JobError, Stage

# Matroska and FLV round times to the millisecond.
_ROUNDING = 0.00051
_CLAMP_SECONDS = 1


@dataclass(frozen=True)
class Timeline:
    """Consecutive frames of a video, and when each appears."""

    first: int  # the number of the first frame here
    ticks: Sequence[int]  # rising, from the video's first frame; one more than the frames, for the end of the last
    tick: Fraction  # in seconds
    ends_video: bool = False

    @property
    def last(self) -> int:
        return self.first + len(self.ticks) - 2

    @property
    def count(self) -> int:
        return len(self.ticks) - 1

    @property
    def duration(self) -> float:
        return self.seconds(self.last + 1)

    @property
    def start(self) -> float:
        """When the first frame here appears, counted from the video's first."""
        return float(self.ticks[0] * self.tick)

    @property
    def end(self) -> float:
        """When the last frame here ends, counted from the video's first."""
        return float(self.ticks[-1] * self.tick)

    def seconds(self, number: int) -> float:
        """When a frame appears, counted from the first frame here."""
        return float((self.ticks[number - self.first] - self.ticks[0]) * self.tick)


def starts_by(span: Span, number: int, seconds: float) -> bool:
    """Whether the span starts at or after the frame that has this number and time."""
    if span.start_seconds is not None:
        return seconds <= span.start_seconds + _ROUNDING
    return number <= (span.start_frame or 0)


def ends_before(span: Span, number: int, seconds: float) -> bool:
    """Whether the frame that has this number and time lies past the span's end."""
    if span.end_seconds is not None:
        return seconds >= span.end_seconds - _ROUNDING
    return span.end_frame is not None and number > span.end_frame


def reaches_end(timeline: Timeline, span: Span) -> bool:
    """Whether the span takes in the video's last frame, or lies beyond it."""
    return timeline.ends_video and not ends_before(span, timeline.last, float(timeline.ticks[-2] * timeline.tick))


def cut(timeline: Timeline, span: Span) -> tuple[Timeline, bool]:
    """The span's frames, and whether its end was clamped. The timeline covers the span, or ends with the video."""
    ticks, tick, count = timeline.ticks, float(timeline.tick), timeline.count
    length = timeline.end
    if span.start_seconds is None and span.end_seconds is None:
        start = (span.start_frame or 0) - timeline.first
        stop = count if span.end_frame is None else span.end_frame + 1 - timeline.first
        clamped = stop > count
        outside = start >= count or stop - count > round(_CLAMP_SECONDS * (timeline.last + 1) / length)
    else:
        begin, end = span.start_seconds or 0, length if span.end_seconds is None else span.end_seconds
        start = bisect_left(ticks, (begin - _ROUNDING) / tick, hi=count)
        stop = bisect_left(ticks, (end - _ROUNDING) / tick, hi=count)
        if start >= stop:  # no frame begins in the span, so it means the one that is on the screen
            stop = bisect_right(ticks, (begin + _ROUNDING) / tick, hi=count)
            start = stop - 1
        clamped = end > length + 2 * _ROUNDING
        outside = begin >= length or end > length + _CLAMP_SECONDS + 2 * _ROUNDING
    if outside:
        asked = ", ".join(f"{name} {value}" for name, value in vars(span).items() if value is not None)
        message = f"the range ({asked}) is outside the video, which has frames 0 to {timeline.last} in {length:.3f} s"
        raise JobError(Code.RANGE_OUTSIDE_VIDEO, Stage.DECODE, message)
    ends_video = timeline.ends_video and stop >= count
    return Timeline(timeline.first + start, ticks[start : stop + 1], timeline.tick, ends_video), clamped


def choose(timeline: Timeline, count: int) -> list[int]:
    """The frames on the screen at `count` evenly spaced times, from the first frame to the last. None comes twice."""
    if count >= timeline.count:
        return list(range(timeline.first, timeline.last + 1))
    ticks, chosen = timeline.ticks, [-1]
    start, end = Fraction(ticks[0] + ticks[1], 2), Fraction(ticks[-2] + ticks[-1], 2)
    step = (end - start) / max(count - 1, 1)
    for moment in (start + step * number for number in range(count)) if count > 1 else [(start + end) / 2]:
        at = bisect_right(ticks, math.floor(moment)) - 1
        if at > chosen[-1]:
            chosen.append(at)
        elif chosen[-1] + 1 < timeline.count and ticks[chosen[-1] + 1] < moment + step / 2:  # another begins soon
            chosen.append(chosen[-1] + 1)
    return [timeline.first + at for at in chosen[1:]]


def split(timeline: Timeline, count: int) -> tuple[Window, ...]:
    """Up to `count` windows of about equal time."""
    ticks = timeline.ticks
    edges = {bisect_left(ticks, ticks[0] + (ticks[-1] - ticks[0]) * part // count) for part in range(count + 1)}
    return tuple(
        Window(start, stop - 1, timeline.seconds(start), timeline.seconds(stop))
        for start, stop in pairwise(timeline.first + edge for edge in sorted(edges))
    )


def mend_times(stamps: Sequence[int | None], usual: int, longest: float) -> list[int]:
    """Rising ticks from 0, for frames whose stamps may be missing, repeated, shuffled, or start again.

    A gap that makes no sense, or is over `longest`, becomes the `usual` one.
    """
    runs: list[list[int]] = [[]]
    for stamp in stamps:
        run = runs[-1]
        if stamp is None:
            stamp = max(run[-16:], default=0) + usual
        # Shuffled stamps stay near their place and never repeat; a clock that starts again does either.
        if run and stamp < run[-1] and (stamp in run[-16:] or stamp < min(run[-16:]) - 2 * usual):
            runs.append(run := [])
        run.append(stamp)
    ticks = [0]
    for run in runs:
        start, previous = ticks.pop(), min(run)
        origin = previous - start
        for stamp in sorted(run):
            if stamp - previous > longest:
                origin += stamp - previous - usual
            # A repeated stamp borrows its time from the frames after it, so that the clock does not drift.
            late = ticks and stamp - origin <= ticks[-1]
            ticks.append(ticks[-1] + (usual if run[0] == run[-1] else 1) if late else stamp - origin)
            previous = stamp
        ticks.append(ticks[-1] + usual)
    return ticks[:-1]
