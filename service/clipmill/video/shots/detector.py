"""Find cuts, fades, dissolves and black in consecutive frames. Pure.

Cheap differences name the candidates, and optical flow, which costs more, decides whether the view has changed.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from clipmill.video.shots.marks import Mark, runs
from clipmill.video.shots.partial import inset_mismatch, slide_changes
from clipmill.video.shots.thumbnails import Floats, Thumbnails

CONTEXT_FRAMES = 128
"""How many frames on either side it takes to mark a frame."""

_NEIGHBOURS = 6
_FLASH_FRAMES = 8
_REPEAT_SECONDS = 0.4, 1.05  # how long a frame of a slower video is often shown, and at most
_DISSOLVE_HALVES = (1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 64)
_Mask = NDArray[np.bool_]


def mark_frames(frames: Thumbnails, fps: float) -> NDArray[np.uint8]:
    marks = np.full(len(frames), Mark.SHOT, np.uint8)
    flash = _flashes(frames)
    for start, stop in _fades(frames, flash):
        marks[start:stop] = Mark.TRANSITION
    marks[frames.black] = Mark.BLACK
    marks[list(_cuts(frames, fps, flash | np.roll(flash, 1) | (marks != Mark.SHOT)))] = Mark.CUT
    for start, stop in _dissolves(frames, marks, flash):
        marks[start:stop] = Mark.TRANSITION
    marks[list(_mixed_at_cuts(frames, marks))] = Mark.TRANSITION
    return marks


def _flashes(frames: Thumbnails) -> _Mask:
    """A few frames that are the view lit up or washed out, after which it is back."""
    flash, brightness = np.zeros(len(frames), bool), frames.brightness
    for before in np.flatnonzero((np.diff(brightness) > 4) & ~frames.black[:-1]).tolist():
        rise = brightness[before + 1 : before + 2 + _FLASH_FRAMES] - brightness[before]
        over = np.flatnonzero(rise < 0.3 * np.maximum.accumulate(rise))
        if flash[before] or not len(over):
            continue
        after, peak = before + 1 + int(over[0]), before + 1 + int(rise[: over[0]].argmax())
        # Light on a part of the view makes no other part darker, as another view would.
        darker = np.mean(frames.luma[peak] + 16.0 < frames.luma[[before, after]].min(axis=0))
        if darker < 0.02 or (rise[0] > 10 and (brightness[peak] > 200 or frames.correlation(before, peak) > 0.5)):
            mismatch, earlier = frames.mismatch(before, after), max(2 * before - after, 0)
            # In a fast pan the view is as far from what it was over any such time.
            flash[before + 1 : after] = mismatch < 0.55 or mismatch < frames.mismatch(earlier, before) + 0.1
    return flash


def _cuts(frames: Thumbnails, fps: float, ruled_out: _Mask) -> Iterator[int]:
    """The more a frame's change stands out from its neighbours', the less of the view need have changed."""
    step, numbers = frames.step, np.arange(len(frames))
    usual = np.where(ruled_out, 0, step)
    around = sliding_window_view(np.pad(usual, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    around = np.sort(np.delete(around, _NEIGHBOURS, axis=1))
    # The median holds among rapid cuts, and the third largest where frames are repeated.
    median, most = around[:, _NEIGHBOURS - 1], around[:, -3]
    over_median, over_most = step / (median + 0.3), step / (most + 0.3)
    # Where each frame is shown many times, every step stands out from its neighbours, but not from the next step.
    held = (_largest_nearby(usual, 1) < step / 5) & (median < 0.15)
    reaches = [min(round(seconds * fps), CONTEXT_FRAMES) for seconds in _REPEAT_SECONDS]
    near, far = (_largest_nearby(usual * held, reach) for reach in reaches)
    paced = held & (3 * far > step)
    unlike = frames.correlation(numbers - 1, numbers) < 0.6
    needed = np.select(
        [
            paced,
            (over_most > 10) & (step > 10),
            over_most > 3,
            unlike & (over_median > 2),
            unlike & (over_median > 1.3),
        ],
        [np.where(unlike & (step > 1.3 * near), 0.65, 0.87), 0.17, 0.35, 0.7, 0.9],
        np.inf,
    )
    needed[(over_median > 3) & (step > 10) & (frames.contrast < 3)] = 0  # one flat colour after another
    needed[step <= 3] = np.inf
    inset = np.select([paced, step > 2.5 * most + 0.3, step > 1.5 * median + 0.3], [0.9, 0.6, 0.8], np.inf)
    slide = step > 3 * _largest_nearby(usual, reaches[0]) + 0.1
    for at in np.flatnonzero(((np.minimum(needed, inset) < np.inf) | slide) & ~ruled_out).tolist():
        pair = frames.grey[at - 1 : at + 1]
        if (
            (needed[at] < np.inf and frames.mismatch(at - 1, at) >= needed[at])
            or (inset[at] < np.inf and inset_mismatch(pair) >= inset[at])
            or (slide[at] and slide_changes(pair))
        ):
            yield at


def _largest_nearby(values: Floats, reach: int) -> Floats:
    """For each value, the largest of the others that lie within reach."""
    largest = sliding_window_view(np.pad(values, reach + 1), reach).max(axis=1, initial=0)
    return np.asarray(np.maximum(largest[1:][: len(values)], largest[reach + 2 :][: len(values)]))


def _mixed_at_cuts(frames: Thumbnails, marks: NDArray[np.uint8]) -> Iterator[int]:
    """Changing a video's frame rate leaves some of the other shot in the frame beside a cut."""
    between = frames.variance_between
    for cut in np.flatnonzero(marks == Mark.CUT).tolist():
        for own, mixed, other in (cut - 2, cut - 1, cut), (cut + 1, cut, cut - 1):
            if 0 <= own < len(marks) and not marks[max(own, mixed)]:
                step, whole = between(own, mixed), between(own, other)
                towards = (step + whole - between(mixed, other)) / 2
                if towards > max(0.05 * whole, 0.6 * np.sqrt(step * whole)):
                    yield mixed


def _fades(frames: Thumbnails, flash: _Mask) -> Iterator[tuple[int, int]]:
    """Ramps to and from black or white, with what lies between them."""
    brightness = frames.brightness
    around = sliding_window_view(np.pad(brightness * ~flash, _NEIGHBOURS, "edge"), 2 * _NEIGHBOURS + 1)
    # A quick fade may have no frame that is quite black.
    darkest = (brightness <= around[:, _NEIGHBOURS - 1 : _NEIGHBOURS + 2].min(axis=1)) & (
        4 * brightness < around.max(1)
    )
    white = (brightness > 230) & (frames.contrast < 4) & ~flash
    for blank, colour in ((frames.black | darkest, 0), (white, 255)):
        level = np.hypot(frames.contrast, brightness - colour)
        for start, stop in runs(blank):
            out = _ramp(frames, level, np.arange(start, max(start - CONTEXT_FRAMES, -1), -1))
            back = _ramp(frames, level, np.arange(stop - 1, min(stop - 1 + CONTEXT_FRAMES, len(frames))))
            if out or back or (colour and stop - start <= _FLASH_FRAMES):
                yield start - out, stop + back


def _ramp(frames: Thumbnails, levels: Floats, numbers: NDArray[np.int_]) -> int:
    """For how many frames after the first, which is blank, the picture is still coming up."""
    cuts = (frames.correlation(numbers[1:-1], numbers[2:]) < 0.3) & (frames.contrast[numbers[1:-1]] > 8)
    level = levels[numbers[: 2 + cuts.argmax()] if cuts.any() else numbers].tolist()
    at = 1
    while at < len(level) - 1:
        rate = max((level[at] - level[0]) / at, 0.1)
        # It looks some frames ahead, since frames may be repeated.
        if all(later - level[at] < 0.35 * rate * far for far, later in enumerate(level[at + 1 : at + 4], 1)):
            break
        at += 1
    rises = np.diff(level[: at + 1])
    return at - 1 if at > 1 and level[at] > 2 * level[0] and rises.max() < 0.75 * rises.sum() else 0


def _dissolves(frames: Thumbnails, marks: NDArray[np.uint8], flash: _Mask) -> Iterator[tuple[int, int]]:
    """Halfway through a dissolve, a frame is the average of two unrelated views, and has less detail than they."""
    between, detail = frames.variance_between, frames.detail
    taken, cuts = np.cumsum(marks >= Mark.TRANSITION), np.cumsum(marks == Mark.CUT)
    numbers = np.arange(len(frames))
    steps = np.where(flash | np.roll(flash, 1), 0, between(numbers - 1, numbers))
    candidates = []
    for half in _DISSOLVE_HALVES:
        if len(frames) <= 2 * half:
            break
        first, middle, last = numbers[: -2 * half], numbers[half:-half], numbers[2 * half :]
        whole = between(first, last) + 1
        off_average = np.sqrt(np.maximum((between(first, middle) + between(middle, last)) / 2 / whole - 0.25, 0))
        doubt = off_average + 0.6 * detail[middle] / (np.hypot(detail[first], detail[last]) / 2 + 0.1)
        doubt += 0.005 * half  # over a long time, motion gives such frames by chance
        likely = (doubt < 1.2) & (off_average < 0.55) & (whole > 64) & (frames.correlation(first, last) < 0.8)
        likely &= (taken[first] == taken[last]) & (marks[first] < Mark.TRANSITION) & ~flash[middle]
        likely &= sliding_window_view(steps[1:], 2 * half).max(axis=1) < whole / 2
        # The steps of a very short dissolve pass for cuts.
        likely &= (cuts[first] == cuts[last]) | ((half <= 3) & (off_average < 0.25))
        candidates += [(doubt[at], at, at + 2 * half) for at in np.flatnonzero(likely).tolist()]
    found, refused = np.zeros(len(frames), bool), np.zeros(len(frames), int)
    for score, start, stop in sorted(candidates):
        # A longer stretch may still take in enough of both views.
        if found[start + 1 : stop].any() or stop - start <= refused[(start + stop) // 2]:
            continue
        # Fast action blurs too, but takes a longer way from the one view to the other, and the picture travels.
        detour, halfway = steps[start + 1 : stop + 1].sum() / between(start, stop), (start + stop) // 2
        if (
            detour > 1.15
            or frames.mismatch(start, stop) < max(0.55, score - 0.25)
            or (detour > 0.45 and frames.travel(halfway, halfway + 1) * (stop - start) > 0.2)
        ):
            refused[start:stop] = np.maximum(refused[start:stop], stop - start)
            continue
        start, stop = _blended(frames, marks, flash, start, stop)
        found[start:stop] = True
        yield start, stop


def _blended(frames: Thumbnails, marks: NDArray[np.uint8], flash: _Mask, first: int, last: int) -> tuple[int, int]:
    """The start and stop of the frames that move steadily from the view of `first` to that of `last`."""
    low, high = max(2 * first - last - 2, 0), min(2 * last - first + 2, len(frames) - 1)
    low += int(np.flatnonzero(marks[low : first + 1]).max(initial=0))
    high = last + int(np.flatnonzero(marks[last + 1 : high + 1]).min(initial=high - last))
    numbers = np.arange(low, high + 1)
    lit = numbers[~flash[numbers]]
    progress = np.interp(numbers, lit, frames.covariance[last, lit] - frames.covariance[first, lit])
    rate = (progress[last - low] - progress[first - low]) / (last - first)
    lead, middle = progress - 0.4 * rate * numbers, (first + last) // 2 - low
    start, stop = low + int(lead[:middle].argmin()) + 1, low + middle + 1 + int(lead[middle + 1 :].argmax())
    # Motion hides that progress far from the middle. There, each view's detail is still coming back.
    detail = np.log(np.interp(numbers, lit, frames.detail[lit]) + 0.1) * (stop - start + 1)
    start = low + 1 + int((detail + 0.5 * numbers)[: start - low].argmax())
    stop += int((detail - 0.5 * numbers)[stop - low :].argmax())
    spare = (stop - start + 4) // 10  # a frame too many costs less than one too few
    return max(start - spare, low + 1), min(stop + spare, high)
