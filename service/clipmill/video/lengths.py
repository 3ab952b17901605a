"""The lengths that a trainer takes. `split` and `pack` both go by these functions, and so agree. Pure."""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction

# Matroska and FLV round times to the millisecond.
ROUNDING = Fraction(51, 100_000)
_LEAST_KEPT = Fraction(4, 5)  # of a clip, so that its caption still describes it


def frames_in(ticks: Sequence[int], start: int, stop: int, tick: Fraction, fps: Fraction | None) -> int:
    """How many frames those from `start` to before `stop` become at this rate. Without one, they stay as they are."""
    return (
        stop - start
        if fps is None
        else max(math.ceil((int(ticks[stop] - ticks[start]) * tick - 2 * ROUNDING) * fps), 1)
    )


def fitted(count: int, lengths: Collection[int]) -> int | None:
    """The longest of the lengths that so many frames fill, unless it would lose more than a fifth of them."""
    return max((length for length in lengths if _LEAST_KEPT * count <= length <= count), default=None)


def pieces(ticks: Sequence[int], tick: Fraction, lengths: Collection[int], fps: Fraction | None) -> Iterator[range]:
    """Runs of frames that have one of the lengths, each the longest that is left."""

    def count(stop: int) -> int:
        return frames_in(ticks, start, stop, tick, fps)

    start, end = 0, len(ticks) - 1
    while start < end and count(end) >= min(lengths):
        for length in sorted(lengths, reverse=True):
            stop = start + bisect_right(range(start + 1, end + 1), length, key=count)
            # A frame that stays longer than one at `fps` may carry the clip past the length. `pack` trims that.
            stop += stop == start or count(stop) < length
            if stop <= end and fitted(count(stop), lengths):
                yield range(start, stop)
                start = stop
                break
        else:
            start += 1
