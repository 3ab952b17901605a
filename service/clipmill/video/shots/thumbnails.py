"""Small copies of consecutive frames, and how unlike any two of them are."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter
from numpy.typing import NDArray

from clipmill.video.image.borders import BLACK_LEVEL, inside_borders, without_borders
from clipmill.video.image.stillness import BLACK_STRAY_SHARE, LIGHT_LEVELS

WIDTH, HEIGHT = 128, 72
YUV_SHAPE = (HEIGHT * 3 // 2, WIDTH)
Floats = NDArray[np.floating[Any]]
Pixels = NDArray[Any]
Box = tuple[slice, slice]

# Bilinear scaling reads four pixels for each that it writes, too few of a frame this wide.
_LARGE_WIDTH = 960
_TWICE = (2 * WIDTH, 2 * HEIGHT)
_FULL_RANGE = np.interp(np.arange(256), (16, 235), (0, 255)).round().astype(np.uint8)
_FLOW_SIZE = (48, 28)
_FLOW_GRID = np.dstack(np.meshgrid(*map(np.arange, _FLOW_SIZE))).astype(np.float32)
_USUAL_CONTRAST, _LEAST_CONTRAST = 40, 6
_YUV_WEIGHTS = np.diag([1.0, 3, 3])

_scaler = VideoReformatter()
cv2.setNumThreads(0)  # there is a process for each core


def write_thumbnail(frame: VideoFrame, yuv: Pixels) -> None:
    """Into an array of YUV_SHAPE: 4:2:0, with the chroma below the luma, which is in full range."""
    if frame.format.name not in ("yuv420p", "yuvj420p"):
        frame = _scaler.reformat(
            frame,
            *_TWICE,
            "yuv420p",
            interpolation=Interpolation.FAST_BILINEAR,
            dst_color_range=ColorRange.JPEG,
            threads=1,
        )
    # Scaling the planes in place costs far less than FFmpeg's scaler, `to_ndarray` or DLPack.
    luma, *chroma = map(_pixels, frame.planes)
    grey = yuv[:HEIGHT]
    cv2.resize(cv2.resize(luma, _TWICE) if frame.width >= _LARGE_WIDTH else luma, (WIDTH, HEIGHT), grey)
    if frame.color_range != ColorRange.JPEG:
        cv2.LUT(grey, _FULL_RANGE, grey)
    for plane, colour in zip(chroma, yuv[HEIGHT:].reshape(2, HEIGHT // 2, -1), strict=True):
        cv2.resize(plane, (WIDTH // 2, HEIGHT // 2), colour)


def _pixels(plane: Any) -> Pixels:
    return np.ndarray((plane.height, plane.width), np.uint8, plane, 0, (plane.line_size, 1))


def _shrink(pictures: Pixels, factor: int) -> Pixels:
    count, height, width = pictures.shape
    small = cv2.resize(pictures.reshape(-1, width), None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return small.reshape(count, height // factor, width // factor)


def _row_means(rows: Pixels) -> Floats:
    return np.asarray(cv2.reduce(rows, 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F).ravel(), np.float32)


class Thumbnails:
    """Each array has a row for each frame. Differences are in grey levels."""

    def __init__(self, yuv: Pixels) -> None:
        count = len(yuv)
        halved = _shrink(yuv, 2)
        self.grey, self._chroma = yuv[:, :HEIGHT], yuv[:, HEIGHT:].reshape(count, 2, HEIGHT // 2, -1)
        self.luma = halved[:, : HEIGHT // 2]
        coarse = _shrink(halved, 2).reshape(count, -1)
        grey, chroma = np.hsplit(coarse, [WIDTH * HEIGHT // 16])
        self.brightness: Floats = _row_means(grey)
        change = cv2.absdiff(coarse, np.vstack([coarse[:1], coarse[:-1]]))
        self.step: Floats = _row_means(change[:, : grey.shape[1]]) + _row_means(change[:, grey.shape[1] :])
        """How much a frame differs from the one before, in luma and chroma."""
        centred = grey - self.brightness[:, None]
        self.covariance: Floats = centred @ centred.T / grey.shape[1]
        """Of each frame's luma with each other's."""
        self.contrast: Floats = np.sqrt(self.covariance.diagonal())
        down = cv2.absdiff(self.luma[:, 1:].reshape(count, -1), self.luma[:, :-1].reshape(count, -1))
        across = cv2.absdiff(self.luma[..., 1:].reshape(count, -1), self.luma[..., :-1].reshape(count, -1))
        self.detail: Floats = _row_means(down) + _row_means(across)
        """How much neighbouring pixels differ."""
        lit = _row_means((self.luma > BLACK_LEVEL).reshape(count, -1).view(np.uint8))
        colour = _row_means(cv2.absdiff(chroma, np.full_like(chroma, 128)))
        self.black: NDArray[np.bool_] = (lit <= BLACK_STRAY_SHARE) & (colour < BLACK_LEVEL / 4)
        self.black[self.black] = self.grey[self.black].max(axis=(1, 2), initial=0) < BLACK_LEVEL + LIGHT_LEVELS

    def __len__(self) -> int:
        return len(self.luma)

    def correlation(self, one: Any, other: Any) -> Floats:
        return np.asarray(self.covariance[one, other] / (self.contrast[one] * self.contrast[other] + 1))

    def variance_between(self, one: Any, other: Any) -> Floats:
        """The variance of the difference of two frames."""
        spreads = self.covariance[one, one] + self.covariance[other, other]
        return np.asarray(spreads - 2 * self.covariance[one, other]).clip(0)

    def mismatch(self, one: int, other: int) -> float:
        """What neither motion nor lighting explains between two frames: 0 for one view, about 0.9 for two."""
        a, b = map(_normalised, without_borders(self.luma[[one, other]]))
        return _residual(a, b, _optical_flow().calc(a, b, None)) / _USUAL_CONTRAST

    def scene_change(self, one: int, other: int, box: Box | None = None) -> float:
        """About 1 or more for two scenes. Fast action changes the shapes too, but motion still explains its colours."""
        box = box or inside_borders(self.luma[[one, other]])
        pair = [cv2.resize(cv2.merge([self.luma[at], *self._chroma[at]])[box], _FLOW_SIZE) for at in (one, other)]
        a, b = (_normalised(picture[..., 0]) for picture in pair)
        flow = _optical_flow().calc(a, b, None)
        colours = [cv2.transform(picture.astype(np.float32), _YUV_WEIGHTS) for picture in pair]
        spread = float(np.mean([cv2.meanStdDev(picture)[1] for picture in colours])) + 2
        return min(1.5 * _residual(a, b, flow) / _USUAL_CONTRAST, _residual(colours[0], colours[1], flow) / spread)

    def travel(self, first: int, last: int) -> float:
        """How far the average pixel moves, as a share of the picture's side. It is judged by five steps on the way."""
        steps = np.linspace(first, last - 1, 7)[1:-1].round().astype(int)
        flows = np.array([_optical_flow().calc(*map(_normalised, self.luma[at : at + 2]), None) for at in steps])
        return float(np.hypot(*(flows / _FLOW_SIZE).T).mean() * (last - first))


def _residual(a: Pixels, b: Pixels, flow: Floats) -> float:
    """The mean difference that is left once the motion is undone."""
    moved = cv2.remap(b, flow + _FLOW_GRID, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return float(min(cv2.norm(a, moved, cv2.NORM_L1), cv2.norm(a, b, cv2.NORM_L1)) / a.size)


def _normalised(picture: Pixels) -> Pixels:
    picture = cv2.resize(picture, _FLOW_SIZE)
    mean, contrast = (value.item() for value in cv2.meanStdDev(picture))
    gain = _USUAL_CONTRAST / max(contrast, _LEAST_CONTRAST)
    return cv2.addWeighted(picture, gain, picture, 0, 128 - gain * mean)


@cache
def _optical_flow() -> Any:
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    flow.setFinestScale(0)
    flow.setPatchSize(10)
    flow.setPatchStride(6)
    flow.setGradientDescentIterations(8)
    return flow
