"""From a decoded frame to what a person would see: upright, in proportion and in true colour."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Self, cast

import av.filter
import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorPrimaries, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from clipmill.video.demux.presentation import Presentation
from clipmill.video.image.tonemap import HLG, PQ, WIDE_PRIMARIES, to_bt709

# Matrices as H.273 numbers them. The scaler refuses the rest, or takes them for BT.601.
_MATRICES = {
    1: Colorspace.ITU709,
    4: Colorspace.FCC,
    5: Colorspace.ITU601,
    6: Colorspace.ITU601,
    7: Colorspace.SMPTE240M,
    9: Colorspace.BT2020,
    10: Colorspace.BT2020,
}
_SAME_PROPORTIONS = 0.03


@dataclass(frozen=True)
class Orientation:
    """How to turn a stored frame upright: first transpose, then flip."""

    transpose: bool = False
    flip_columns: bool = False
    flip_rows: bool = False

    @classmethod
    def of(cls, frame: VideoFrame) -> Self:
        # `frame.rotation` knows nothing of mirroring.
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def apply(self, rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
        turned = rgb.transpose(1, 0, 2) if self.transpose else rgb
        return turned[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]

    def size(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self.transpose else (width, height)


@dataclass(frozen=True)
class Decoded:
    """A frame, with what PyAV's own frames do not carry."""

    number: int
    frame: VideoFrame
    pixel_aspect: Fraction
    orientation: Orientation
    presentation: Presentation = field(default_factory=Presentation)

    @property
    def display_size(self) -> tuple[int, int]:
        columns, rows = self.presentation.visible(self.frame.width, self.frame.height)
        return self.orientation.size(max(round(len(columns) * self.pixel_aspect), 1), len(rows))

    @property
    def exceeds_bt709(self) -> bool:
        return self.frame.color_trc in (PQ, HLG) or self.frame.color_primaries in WIDE_PRIMARIES

    @property
    def has_alpha(self) -> bool:
        layout = self.frame.format
        return not self.presentation.opaque and (layout.has_palette or any(c.is_alpha for c in layout.components))

    @property
    def is_plain(self) -> bool:
        """Whether the stored planes are the picture, but for scaling and orientation."""
        return not (self.exceeds_bt709 or self.has_alpha or any(self.presentation.crop))


# Each keeps the tables for its last sizes.
_scaler, _interleaver, _converter = VideoReformatter(), VideoReformatter(), VideoReformatter()


def to_rgb(decoded: Decoded, display_size: tuple[int, int], width: int, height: int) -> NDArray[np.uint8]:
    """RGB at the size planned for `display_size`. A frame of other proportions gets black bars."""
    own_width, own_height = decoded.display_size
    wider = own_width * display_size[1] / (own_height * display_size[0])
    if abs(wider - 1) < _SAME_PROPORTIONS:
        return _upright(decoded, width, height)
    inner = _upright(decoded, max(round(width * min(wider, 1)), 1), max(round(height / max(wider, 1)), 1))
    canvas = np.zeros((height, width, 3), np.uint8)
    top, left = (height - inner.shape[0]) // 2, (width - inner.shape[1]) // 2
    canvas[top : top + inner.shape[0], left : left + inner.shape[1]] = inner
    return canvas


def _upright(decoded: Decoded, width: int, height: int) -> NDArray[np.uint8]:
    frame, deep = _visible_part(decoded), decoded.exceeds_bt709
    width, height = decoded.orientation.size(width, height)
    # Averaging costs half of what bicubic does, and looks the same once a picture shrinks this much.
    shrinks = frame.width >= 1.5 * width and frame.height >= 1.5 * height
    method = Interpolation.AREA if shrinks else Interpolation.BICUBIC
    scaled = _scaler.reformat(
        frame,
        width,
        height,
        "rgb48le" if deep else "gbrp",  # scaling straight to rgb24 is slower, and two levels too dark
        src_colorspace=matrix(decoded.frame),
        # Without the flag, FFmpeg 8 converts an unscaled frame 16 columns at a time, and may leave the rest unwritten.
        interpolation=method | Interpolation.ACCURATE_RND,
        threads=1,
    )
    if deep:
        tags = decoded.frame.color_trc, decoded.frame.color_primaries
        rgb = to_bt709(cast(NDArray[np.uint16], scaled.to_ndarray()), *tags)
    else:
        rgb = cast(NDArray[np.uint8], _interleaver.reformat(scaled, format="rgb24", threads=1).to_ndarray())
    return decoded.orientation.apply(rgb)


def _visible_part(decoded: Decoded) -> VideoFrame:
    """Cropped, and laid over grey. Both come before scaling, which would smear hidden pixels into their neighbours."""
    frame, deep, cropped = decoded.frame, decoded.exceeds_bt709, any(decoded.presentation.crop)
    if not (cropped or decoded.has_alpha):
        return frame
    columns, rows = decoded.presentation.visible(frame.width, frame.height)
    whole = _converter.reformat(frame, format="rgba64le" if deep else "rgba", src_colorspace=matrix(frame), threads=1)
    rgba: NDArray[Any] = whole.to_ndarray()[rows.start : rows.stop, columns.start : columns.stop]
    rgb, alpha, full = rgba[..., :3], rgba[..., 3:], np.iinfo(rgba.dtype).max
    if decoded.has_alpha and alpha.min() < full:
        grey = np.float32(full // 2 + 1)
        rgb = (grey + (rgb - grey) * (alpha / np.float32(full)) + 0.5).astype(rgba.dtype)
    elif not cropped:
        return frame
    return VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb48le" if deep else "rgb24")


def matrix(frame: VideoFrame) -> Colorspace:
    """The tagged matrix, or the one that players assume."""
    high_definition = frame.width >= 1280 or frame.height > 576
    ultra = frame.color_trc in (PQ, HLG) or frame.color_primaries == ColorPrimaries.BT2020
    assumed = Colorspace.BT2020 if ultra else Colorspace.ITU709 if high_definition else Colorspace.ITU601
    return _MATRICES.get(frame.colorspace, assumed)


def deinterlace(frames: Sequence[VideoFrame], frame: VideoFrame) -> VideoFrame:
    """One of some consecutive frames as it was at its first field. The others tell what moves."""
    alike = [other for other in frames if _layout(other) == _layout(frame)]
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, 25))
    # With no neighbour, bwdif would see no motion and leave the combing in.
    method = graph.add("bwdif", "mode=send_frame") if len(alike) > 1 else graph.add("estdif", "mode=frame")
    graph.link_nodes(source, method, graph.add("buffersink")).configure()
    for order, other in enumerate(alike):
        other.pts = order
        graph.push(other)
    graph.push(None)
    whole = [graph.pull() for _ in range(alike.index(frame) + 1)][-1]
    assert isinstance(whole, VideoFrame)
    whole.colorspace, whole.color_range = frame.colorspace, frame.color_range
    return whole


def _layout(frame: VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, frame.format.name
