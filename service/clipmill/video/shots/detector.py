"""Find cuts, fades, dissolves and black in consecutive frames. Pure.

Cheap differences name the candidates, and optical flow, which costs more, decides whether the view has changed.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from clipmill.video.shots.marks import Mark, runs
from clipmill.video.shots.partial import changed_box, is_new_slide, is_subtitle
from clipmill.video.shots.thumbnails import Floats, Thumbnails

CONTEXT_FRAMES = 128
"""How many frames on either side it takes to mark a frame."""

_NEIGHBOURS = 6
_FLASH_FRAMES = 8
_REPEAT_SECONDS = 1.05  # how long a frame of a slower video is shown at most
_NEW_SCENE = 0.78
_DISSOLVE_HALVES = (2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 64)
_Mask = NDArray[np.bool_]


def mark_frames(frames: Thumbnails, fps: float) -> NDArray[np.uint8]:
    marks = np.full(len(frames), Mark.SHOT, np.uint8)
    flash = _flashes(frames, min(_FLASH_FRAMES, int(0.9 * fps)))  # it is over within a second
    for start, stop in _fades(frames, flash):
        marks[start:stop] = Mark.TRANSITION
    marks[frames.black] = Mark.BLACK
    marks[list(_cuts(frames, fps, flash | np.roll(flash, 1) | (marks != Mark.SHOT)))] = Mark.CUT
    for start, stop in _dissolves(frames, marks, flash):
        marks[start:stop] = Mark.TRANSITION
    marks[_mixed_at_cuts(frames, marks)] = Mark.TRANSITION
    return marks


def _flashes(frames: Thumbnails, longest: int) -> _Mask:
    """A few frames that are the view lit up or washed out, after which it is back."""
    flash, brightness = np.zeros(len(frames), bool), frames.brightness
    sudden = np.diff(np.diff(brightness).clip(0), prepend=0) > 4
    for before in np.flatnonzero(sudden & ~frames.black[:-1]).tolist():
        rise = brightness[before + 1 : before + 2 + longest] - brightness[before]
        over = np.flatnonzero(rise < 0.3 * np.maximum.accumulate(rise))
        if flash[before] or not len(over):
            continue
        after, peak = before + 1 + int(over[0]), before + 1 + int(rise[: over[0]].argmax())
        # Light on a part of the view makes no other part darker, as another view would.
        darker = cv2.subtract(frames.luma[[before, after]].min(axis=0), frames.luma[peak]).mean()
        lit = darker < 0.05 * (brightness[peak] - brightness[before])
        if lit or (rise[0] > 10 and frames.correlation(before, peak) > 0.5):
            flash[before + 1 : after] = frames.scene_change(before, after) < 0.6
    return flash


def _cuts(frames: Thumbnails, fps: float, ruled_out: _Mask) -> Iterator[int]:
    """A step that stands far out from the others need only change the view. Any other must change the scene."""
    step, numbers = frames.step, np.arange(len(frames))
    usual, reach = np.where(ruled_out, 0, step), min(round(_REPEAT_SECONDS * fps), CONTEXT_FRAMES)
    around = sliding_window_view(np.pad(usual, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    around = np.sort(np.delete(around, _NEIGHBOURS, axis=1))
    # The median holds among rapid cuts, and the third largest in uneven motion. In a slideshow every step may be a cut.
    median, most = around[:, _NEIGHBOURS - 1] * (fps > 1), around[:, -3]
    # Where each frame is shown many times, every step stands out from its neighbours, but not from the next step.
    pace = (median < 0.3) * _largest_nearby(usual, reach)
    over_median, over_most = step / (median + 0.3), step / (np.maximum(most, pace) + 0.3)
    view = np.select([(over_most > 10) & (step > 10), (over_most > 3) & (step > 3)], [0.17, 0.35], np.inf)
    view[(over_median > 3) & (step > 10) & (frames.contrast < 3)] = 0  # one flat colour after another
    alike, alone = frames.correlation(numbers - 1, numbers), step > 3 * _largest_nearby(usual, reach // 2) + 0.1
    scene = np.select([alone, over_median > 2], [0.7, _NEW_SCENE], 1)
    for at in np.flatnonzero(((over_median > 1.3) | alone) & ~ruled_out).tolist():
        pair = frames.grey[at - 1 : at + 1]
        box = changed_box(frames.luma[at - 1 : at + 1]) if step[at] > 3 * most[at] + 0.3 else None
        if (
            (view[at] < np.inf and not is_subtitle(pair) and frames.mismatch(at - 1, at) >= view[at])
            or ((box or alike[at] < 0.7) and frames.scene_change(at - 1, at, box) >= scene[at])
            or (alone[at] and is_new_slide(pair))
        ):
            yield at


def _largest_nearby(values: Floats, reach: int) -> Floats:
    """For each value, the largest of the others that lie within reach."""
    largest = sliding_window_view(np.pad(values, reach + 1), reach).max(axis=1, initial=0)
    return np.asarray(np.maximum(largest[1:][: len(values)], largest[reach + 2 :][: len(values)]))


def _mixed_at_cuts(frames: Thumbnails, marks: NDArray[np.uint8]) -> NDArray[np.int_]:
    """Changing a video's frame rate leaves a frame beside a cut that lies some way from its own shot to the other."""
    at, between = np.flatnonzero((marks[1:-1] == Mark.CUT) | (marks[2:] == Mark.CUT)) + 1, frames.variance_between
    (own, other), whole = np.sort([between(at - 1, at), between(at, at + 1)], axis=0), between(at - 1, at + 1)
    towards = (own + whole - other) / 2
    return at.compress(towards > np.max([0.05 * whole, 0.6 * np.sqrt(own * whole), 1.3 * own], axis=0))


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
    taken = np.cumsum(marks != Mark.SHOT)
    numbers = np.arange(len(frames))
    steps = np.where(flash | np.roll(flash, 1), 0, between(numbers - 1, numbers))
    candidates = []
    for half in _DISSOLVE_HALVES:
        if len(frames) <= 2 * half:
            break
        first, middle, last = numbers[: -2 * half], numbers[half:-half], numbers[2 * half :]
        whole = between(first, last) + 1
        halves = np.array([between(first, middle), between(middle, last)]) / whole  # a quarter each, in a dissolve
        off_average = np.sqrt(np.maximum(halves.mean(axis=0) - 0.25, 0))
        doubt = off_average + 0.6 * detail[middle] / (np.hypot(detail[first], detail[last]) / 2 + 0.1)
        doubt += 0.005 * half  # over a long time, motion gives such frames by chance
        likely = (doubt < 1.2) & (halves.min(axis=0) > 1 / 16) & (whole > 64) & (frames.correlation(first, last) < 0.8)
        likely &= (taken[first] == taken[last]) & (marks[first] < Mark.TRANSITION)
        likely &= ~(flash[first] | flash[middle] | flash[last])
        likely &= sliding_window_view(steps[1:], 2 * half).max(axis=1) < whole / 2
        candidates += [(doubt[at], at, at + 2 * half) for at in np.flatnonzero(likely).tolist()]
    found, refused = np.zeros(len(frames), bool), np.zeros(len(frames), int)
    for score, start, stop in sorted(candidates):
        centre = (start + stop) // 2
        # A longer stretch may still take in enough of both views.
        if found[start + 1 : stop].any() or stop - start <= refused[centre]:
            continue
        # Fast action blurs too, but its picture travels.
        if frames.scene_change(start, stop) < max(_NEW_SCENE, score - 0.15) or frames.travel(start, stop) > 0.4:
            refused[start:stop] = np.maximum(refused[start:stop], stop - start)
            continue
        start, stop = _blended(frames, marks, start, stop)
        found[start:stop] = True
        yield start, stop


def _blended(frames: Thumbnails, marks: NDArray[np.uint8], first: int, last: int) -> tuple[int, int]:
    """The start and stop of the frames that move steadily from the view of `first` to that of `last`."""
    low, high = max(2 * first - last - 2, 0), min(2 * last - first + 2, len(frames) - 1)
    low += int(np.flatnonzero(marks[low : first + 1]).max(initial=0))
    high = last + int(np.flatnonzero(marks[last + 1 : high + 1]).min(initial=high - last))
    numbers = np.arange(low, high + 1)
    progress = frames.covariance[last, numbers] - frames.covariance[first, numbers]
    rate = (progress[last - low] - progress[first - low]) / (last - first)
    lead, middle = progress - 0.4 * rate * numbers, (first + last) // 2 - low
    start, stop = low + int(lead[:middle].argmin()) + 1, low + middle + 1 + int(lead[middle + 1 :].argmax())
    spare = (stop - start + 4) // 10  # a frame too many costs less than one too few
    return max(start - spare, low + 1), min(stop + spare, high)
