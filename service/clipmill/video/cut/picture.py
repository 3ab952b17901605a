"""Turn decoded frames into the encoder's: upright, in proportion, cropped, scaled, and in 8-bit 4:2:0."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from clipmill.video.image.transform import Decoded, Orientation, matrix, to_rgb

_scaler = VideoReformatter()


class WrongShape(Exception):
    """The clip cannot have the length or the sides that were asked for."""

    code = "wrong_shape"


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True)
class Picture:
    """A clip's frames are scaled to `scaled`, and `box` is cut out of that. All lengths are even, as 4:2:0 needs."""

    display_size: tuple[int, int]
    scaled: tuple[int, int]
    box: Box
    matrix: Colorspace

    @classmethod
    def of(cls, first: Decoded, content: Box | None, size: int | None, multiple_of: int | None = None) -> Self:
        """`content` is the part to keep, as displayed, and `size` the most that its shorter side may be."""
        width, height = first.display_size
        content = content or Box(0, 0, width, height)
        scale = min(1, size / min(content.width, content.height)) if size else 1
        scaled = _even(width * scale), _even(height * scale)
        kept = _even(content.width * scale), _even(content.height * scale)
        left = min(2 * round(content.left * scale / 2), scaled[0] - kept[0])
        top = min(2 * round(content.top * scale / 2), scaled[1] - kept[1])
        step = math.lcm(2, multiple_of or 2)
        if min(kept) < step:
            raise WrongShape(f"the picture is {kept[0]}x{kept[1]}, too small for sides that divide by {step}")
        spare = kept[0] % step, kept[1] % step
        box = Box(left + spare[0] // 4 * 2, top + spare[1] // 4 * 2, kept[0] - spare[0], kept[1] - spare[1])
        # BT.601 stays, since to change a matrix is slow and rounds the colours.
        stays = first.is_plain and matrix(first.frame) == Colorspace.ITU601
        return cls((width, height), scaled, box, Colorspace.ITU601 if stays else Colorspace.ITU709)

    @cached_property
    def _output(self) -> tuple[VideoFrame, list[np.ndarray]]:
        """It has none of the source's side data, such as closed captions, which the encoder would pass on."""
        frame = VideoFrame(self.box.width, self.box.height, "yuv420p")
        return frame, _planes(frame)

    def frame(self, decoded: Decoded) -> VideoFrame:
        """The next call writes over it. An ordinary frame skips RGB, which would cost as much as encoding it."""
        if decoded.is_plain and decoded.display_size == self.display_size:
            source, orientation, source_matrix = decoded.frame, decoded.orientation, matrix(decoded.frame)
        else:
            rgb = np.ascontiguousarray(to_rgb(decoded, self.display_size, *self.scaled))
            source, orientation, source_matrix = VideoFrame.from_ndarray(rgb, "rgb24"), Orientation(), None
        frame = _scaler.reformat(
            source,
            *orientation.size(*self.scaled),
            "yuv420p",
            src_colorspace=source_matrix,
            dst_colorspace=self.matrix,
            dst_color_range=ColorRange.MPEG,
            interpolation=Interpolation.BICUBIC | Interpolation.ACCURATE_RND,  # or a change of matrix darkens it
            threads=1,
        )
        upright, parts = self._output
        for whole, part, step in zip(_planes(frame), parts, (1, 2, 2), strict=True):
            left, top, width, height = (length // step for length in self.box)
            part[:] = orientation.apply(whole)[top : top + height, left : left + width]
        return upright


def _planes(frame: VideoFrame) -> list[np.ndarray]:
    return [
        np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1, 1)[:, : plane.width]
        for plane in frame.planes
    ]


def _even(length: float) -> int:
    return max(round(length) // 2 * 2, 2)
