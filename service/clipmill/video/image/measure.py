"""Measure a clip from its sampled frames. Pure."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clipmill.clip import Flag
from clipmill.recipes.skip import NUMBERS
from clipmill.schema.result import Measurements
from clipmill.video.image.borders import without_borders
from clipmill.video.image.perceptual_hash import join_hashes, perceptual_hash
from clipmill.video.image.stillness import is_black, still_pairs

# Every frame is reduced to this, so that no measurement depends on the frame's size.
_ROWS, _COLUMNS = 128, 256
_SHARPNESS_FRAMES = 4
_BLUR_COLUMNS = 5


class Meter:
    """Is shown a clip's frames in time order, and keeps 32 kB of each."""

    def __init__(self) -> None:
        self._frames: list[NDArray[np.uint8]] = []
        self._black: list[bool] = []
        self._colour = np.zeros(3)

    def see(self, rgb: NDArray[np.uint8]) -> None:
        # Taking some rows costs a fraction of averaging them all.
        luma = (
            Image.fromarray(rgb[_centres(len(rgb), _ROWS)]).convert("L").resize((_COLUMNS, _ROWS), Image.Resampling.BOX)
        )
        self._frames.append(np.asarray(luma))
        self._black.append(is_black(rgb))
        self._colour += rgb[::32, ::32].mean(axis=(0, 1))

    def measurements(self) -> Measurements:
        whole = np.stack(self._frames)
        frames = np.ascontiguousarray(without_borders(whole))
        pixels, pairs = frames[0].size, max(len(frames) - 1, 1)
        changes = np.maximum(frames[1:], frames[:-1]) - np.minimum(frames[1:], frames[:-1])
        # A black frame's grain is no change, and grey shows only a part of what changes in red or blue light.
        gain = np.uint8(2 if self._colour.max() > 2 * (self._colour @ (0.3, 0.59, 0.11)) else 1)
        still = still_pairs(np.minimum(frames, 255 // gain) * (gain * ~np.array(self._black))[:, None, None])
        return Measurements(
            black_share=round(fmean(self._black), 4),
            still_share=round(still / pairs, 4),
            border_share=round(1 - pixels / whole[0].size, 4),
            motion=round(_total(changes) / (255 * pixels * pairs), 5),
            sharpness=round(_sharpness(frames), 4),
            brightness=round(_total(frames) / (255 * frames.size), 4),
            hash=perceptual_hash(whole),
        )


def flags_of(measured: Measurements) -> tuple[str, ...]:
    return (Flag.BLACK_FRAMES,) if measured.black_share == 1 else (Flag.FROZEN_FRAMES,) * (measured.still_share == 1)


def join_measurements(windows: Sequence[Measurements]) -> Measurements:
    """For a clip in windows of equal length. Its borders are those that all of them have."""
    numbers = {name: round(fmean(getattr(window, name) for window in windows), 5) for name in NUMBERS}
    numbers["border_share"] = min((one.border_share for one in windows if one.black_share < 1), default=0)
    return Measurements(**numbers, hash=join_hashes([window.hash for window in windows]))


def _centres(length: int, parts: int) -> NDArray[np.int_]:
    return np.arange(1, 2 * parts, 2) * length // (2 * parts)


def _total(frames: NDArray[np.uint8]) -> int:
    return int(frames.sum(axis=1, dtype=np.uint16).sum())  # the narrow sum is several times quicker


def _sharpness(frames: NDArray[np.uint8]) -> float:
    """The share of the contrast between neighbouring pixels that a blur would remove (after Crete et al., 2007)."""
    some = frames[_centres(len(frames), _SHARPNESS_FRAMES), ::2].astype(np.int16)
    # Neighbours in a box-blurred row differ by the two pixels that their boxes do not share.
    blurred = np.abs(some[..., _BLUR_COLUMNS:] - some[..., :-_BLUR_COLUMNS])
    steps = np.abs(np.diff(some))[..., _BLUR_COLUMNS // 2 :][..., : blurred.shape[-1]]
    # A step of one level is rounding, which a blurred picture has as well.
    steps *= (steps > 1) * np.int16(_BLUR_COLUMNS)
    return int((steps - np.minimum(steps, blurred)).sum(dtype=np.int32)) / max(int(steps.sum(dtype=np.int32)), 1)
