"""Find where and when some moments of one clip lie in another, which may be mirrored, cropped or trimmed. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from clipmill.video.image.borders import inside_borders

Floats = NDArray[np.floating[Any]]

_CROPS = (0.9, 0.8, 1 / 0.9, 1 / 0.8)
_MIDDLE = 0.15, 0.85  # what every such crop leaves
_COARSE_CELLS, _FINE_CELLS = 12, 32
_BLUR_CELLS = 0.6
_LEAST_LIKENESS = 0.5
_GRAIN_LEVELS = 3
_TEXTURE_LEVELS, _TEXTURED_SHARE = 2, 0.3
_OVERHANG = 0.08  # of the shorter clip, that may lie outside the longer
_STEPS = 4
_FRAMES_AT_ONCE = 1024


class Pictures(NamedTuple):
    """Square pictures of whole frames. Places in them go from 0 to 1 between the black bars, if there are any."""

    pixels: NDArray[Any]  # rows and columns come last
    inside: Floats  # where the rows, and the columns, between the bars begin and end

    @classmethod
    def of(cls, grey: NDArray[np.uint8]) -> Self:
        lines = inside_borders(grey[:: max(len(grey) // 16, 1)])
        return cls(grey, np.array([(each.start, each.stop) for each in lines]) / grey.shape[-1])

    def of_these(self, pixels: NDArray[Any]) -> Self:
        return self._replace(pixels=pixels)

    def at(self, places: Floats) -> Floats:
        """At these rows and columns. The blur goes by their steps, so two clips are blurred alike."""
        side = self.pixels.shape[-1]
        centres = (self.inside[:, :1] + places * np.diff(self.inside)) * side - 0.5
        blur = np.maximum(_BLUR_CELLS * np.abs(centres[:, 1] - centres[:, 0]), 0.5)[:, None, None]
        weights = np.exp(-np.minimum(((np.arange(side) - centres.clip(0, side - 1)[..., None]) / blur) ** 2 / 2, 30))
        rows, columns = (weights / weights.sum(axis=2, keepdims=True)).astype(np.float32)
        return np.asarray(rows @ self.pixels.astype(np.float32, copy=False) @ columns.T)


@dataclass(frozen=True)
class Alignment:
    """The clip's middle lies at `centre` in the moments, and its sides are `scale` long there: negative if mirrored."""

    centre: Floats
    scale: Floats
    offset: float = 0  # the seconds by which the clip shows a moment later
    fixed: bool = False

    def places(self, own: Floats) -> Floats:
        return self.centre[:, None] + self.scale[:, None] * (own - 0.5)

    def shared(self, cells: int) -> Floats:
        """The clip's rows and columns that the moments have too, short of the edge of any bar."""
        ends = np.sort((np.array([0, 1]) - self.centre[:, None]) / self.scale[:, None] + 0.5).clip(0, 1)
        return np.linspace(ends[:, 0], ends[:, 1], cells + 4, axis=1)[:, 2:-2]

    def refined(self, moments: Pictures, clip: Pictures, cells: int) -> Self:
        """By Lucas and Kanade's method, on grey pictures that go in pairs. What differs much counts little."""
        best, own = self, self.shared(cells)
        target = clip.at(own)
        for _ in range(0 if self.fixed else _STEPS):
            seen = moments.at(places := best.places(own))
            down, across = np.gradient(seen, *(places[:, 1] - places[:, 0]).tolist(), axis=(1, 2))
            rows, columns = (own - 0.5).astype(np.float32)
            slopes = np.stack([down, across, down * rows[:, None], across * columns]).reshape(4, -1)
            errors = (target - seen).ravel()
            errors -= np.median(errors[::7])
            weighted = slopes / (1 + (errors / (1 + 2 * np.median(np.abs(errors[::7])))) ** 2)
            step = np.linalg.solve(weighted @ slopes.T + len(errors) * np.eye(4), weighted @ errors).clip(-0.03, 0.03)
            best = replace(best, centre=best.centre + step[:2], scale=best.scale + step[2:])
        return best


def align(moments: Pictures, times: Floats, seconds: float, clip: Pictures, starts: Floats) -> Alignment | None:
    """Of grey pictures. The moments are at `times` of `seconds`. `starts` also has the end of the last frame."""
    step, overhang = starts[-1] / len(clip.pixels), _OVERHANG * min(seconds, starts[-1])
    earliest, latest = sorted((0, starts[-1] - seconds))
    offsets = np.arange(round((earliest - overhang) / step), round((latest + overhang) / step) + 1) * step
    numbers, shown = frames_at(times + offsets[:, None] + step / 2, starts)
    if not (possible := 2 * shown.sum(axis=1) > len(times)).any():
        return None
    offsets, numbers, shown = offsets[possible], numbers[possible], shown[possible]
    middle = np.tile(np.linspace(_MIDDLE[0], _MIDDLE[1], _COARSE_CELLS), (2, 1))
    coarse = _centred(_rows(clip, middle))
    energies = (coarse**2).sum(axis=1)

    def likeness(guess: Alignment) -> tuple[float, int]:
        own = _centred(_rows(moments, guess.places(middle)))
        both = (own**2).sum(axis=1)[:, None] + energies
        unlike = (both - 2 * own @ coarse.T) / (both + coarse.shape[1] * _GRAIN_LEVELS**2)
        means = (unlike[np.arange(len(times)), numbers] * shown).sum(axis=1) / shown.sum(axis=1)
        return 1 - means.min(), int(means.argmin())

    (like, at), best = max(((likeness(guess), guess) for guess in _guesses(moments)), key=lambda each: each[0][0])
    if like < _LEAST_LIKENESS:
        return None
    for cells in (_COARSE_CELLS, _FINE_CELLS):
        paired = moments.of_these(moments.pixels[shown[at]]), clip.of_these(clip.pixels[numbers[at, shown[at]]])
        best = best.refined(*paired, cells)
        own, frames = _rows(moments, best.places(best.shared(_FINE_CELLS))), _rows(clip, best.shared(_FINE_CELLS))
        # What differs all the time, as a stamp does, says nothing of the time.
        varying = ((own[on] - frames[each[on]]).var(axis=0).mean() for each, on in zip(numbers, shown, strict=True))
        at = int(np.argmin([*varying]))
    return replace(best, offset=float(offsets[at]))


def frames_at(times: Floats, starts: Floats) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """The frames that are on the screen then, or else the nearest; and whether they are."""
    numbers = np.searchsorted(starts, times, side="right") - 1
    return numbers.clip(0, len(starts) - 2), (numbers >= 0) & (times < starts[-1])


def _guesses(moments: Pictures) -> Iterator[Alignment]:
    """On a plain background, a thing in another place would pass for a crop. So such pictures are taken as they are."""
    whole = Alignment(np.full(2, 0.5), np.ones(2), fixed=True)
    slopes = np.hypot(*np.gradient(moments.at(whole.shared(_FINE_CELLS)), axis=(1, 2)))
    if (slopes > _TEXTURE_LEVELS).mean() < _TEXTURED_SHARE:
        yield whole
        return
    for scale in [(1.0, 1.0), *(each for crop in _CROPS for each in ((crop, crop), (crop, 1), (1, crop)))]:
        for centre, mirror in product(product(*(sorted({side / 2, 0.5, 1 - side / 2}) for side in scale)), (1, -1)):
            yield Alignment(np.array(centre), np.array(scale) * (1, mirror))


def _rows(pictures: Pictures, places: Floats) -> Floats:
    """A row for each picture."""
    some = np.split(pictures.pixels, range(_FRAMES_AT_ONCE, len(pictures.pixels), _FRAMES_AT_ONCE))
    return np.concatenate([pictures.of_these(each).at(places).reshape(len(each), -1) for each in some])


def _centred(rows: Floats) -> Floats:
    return np.asarray(rows - rows.mean(axis=1, keepdims=True))
