"""What a container tells a player: which track to show, what to crop, and where its transparency is."""

import re
from dataclasses import dataclass
from typing import Self

import av.logging
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from clipmill.video.demux.diagnosis import unreadable

_PICTURE_CODECS = ("mjpeg", "png")
# WebM keeps alpha in a second stream beside each packet, which FFmpeg's own decoders pass over.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


def preference(stream: VideoStream) -> tuple[bool, ...]:
    """The first track with the highest is shown."""
    context = stream.codec_context
    if context is None or not context.width:  # A broadcast may announce a stream that it never sends.
        return ()
    return stream.frames != 1, bool(stream.disposition & Disposition.default), context.name not in _PICTURE_CODECS


def decoder_for(stream: VideoStream) -> str:
    name = stream.codec_context.name
    has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
    return _ALPHA_DECODERS[name] if has_alpha and _ALPHA_DECODERS.get(name) in av.codecs_available else name


@dataclass(frozen=True)
class Presentation:
    crop: tuple[int, ...] = (0, 0, 0, 0)
    """The stored frame's hidden pixels: left, right, top and bottom."""
    opaque: bool = False
    """Whether what FFmpeg calls alpha is only padding."""

    @classmethod
    def of(cls, container: InputContainer, stream: VideoStream) -> Self:
        # The fourth byte of uncompressed AVI is often zero.
        opaque = container.format.name == "avi" and stream.codec_context.name == "rawvideo"
        side_data = _side_data(container, stream)
        if re.search(r"DOVI configuration record:.* compatibility id: 0\b", side_data):
            raise unreadable(
                "the video is Dolby Vision with no HDR10, HLG or SDR layer, so its colours would be wrong; "
                "convert it with FFmpeg's libplacebo filter"
            )
        crop = re.search(r"Frame [Cc]ropping: (\d+)/(\d+)/(\d+)/(\d+)$", side_data, re.MULTILINE)
        return cls(tuple(map(int, crop.groups())) if crop else cls.crop, opaque)

    def visible(self, width: int, height: int) -> tuple[range, range]:
        """The columns and rows that show. A crop that would leave nothing is ignored."""
        left, right, top, bottom = self.crop
        columns, rows = range(left, width - right), range(top, height - bottom)
        return (columns, rows) if columns and rows else (range(width), range(height))


def _side_data(container: InputContainer, stream: VideoStream) -> str:
    """FFmpeg reads `clap` and `PixelCrop` into a stream's side data, which PyAV shows only in the file's summary."""
    level = av.logging.get_level()
    av.logging.set_level(av.logging.INFO)
    try:
        summary = container.dumps_format()  # type: ignore[attr-defined]
    finally:
        av.logging.set_level(level)
    own = rf"^  Stream #0:{stream.index}\b.*\n(?:    .*\n)*?    Side data:\n((?:      .*\n)*)"
    return found[1] if (found := re.search(own, summary, re.MULTILINE)) else ""
