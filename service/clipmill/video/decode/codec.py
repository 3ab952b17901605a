"""One run of FFmpeg's decoder, which carries on past damage as a player does."""

import math
import re
from contextlib import closing, suppress
from fractions import Fraction
from typing import Self

import av
import av.logging
import numpy as np
from av import VideoFrame
from av.video.codeccontext import VideoCodecContext

from clipmill.video.demux.container import Container, Packet, fraction, padded_pixels
from clipmill.video.image.transform import Decoded, Orientation

_OVERSIZE = re.compile(r"Picture size (\d+)x(\d+) ")


def _new_context(container: Container) -> VideoCodecContext:
    context = av.CodecContext.create(container.decoder, "r")
    assert isinstance(context, VideoCodecContext)
    return context


class Codec:
    def __init__(self, container: Container, context: VideoCodecContext | None = None) -> None:
        """By default this is the stream's own decoder, whose frames also carry what the container knows."""
        self._container = container
        if context is None and container.decoder != container.stream.codec_context.name:
            context = _new_context(container)
        self.context = context or container.stream.codec_context
        if context is not None:
            for name, value in container.parameters.items():
                setattr(context, name, value)
            with suppress(ValueError):  # a tag need not be text
                context.codec_tag = container.stream.codec_context.codec_tag
        self.context.thread_count = 1  # there is a process for each core
        self.context.options = {"max_pixels": str(padded_pixels(container.max_pixels))}
        if container.codec == "hevc":  # its decoder marks no frame as damaged
            self.context.options["err_detect"] = "explode"
        self.faults = 0  # how many packets it has refused
        # Frames come out late and do not carry their proportions, so each change is kept with its packet's stamp.
        self._aspects: list[tuple[float, Fraction | None]] = [(-math.inf, None)]
        self._latest_aspect: Fraction | None = None

    def skip_loop_filter(self) -> None:
        """Before the first packet: only the frames' order, times and sizes are wanted, not their pixels."""
        self.context.options["skip_loop_filter"] = "all"

    @classmethod
    def fresh(cls, container: Container) -> Self:
        """A decoder that remembers no other part of the stream."""
        return cls(container, _new_context(container))

    @property
    def pixels(self) -> int:
        return self.context.width * self.context.height

    def start_at(self, keyframe: Packet, opening: "Packet | None") -> None:
        """Get ready for a keyframe. `opening` is the video's first packet, if the keyframe lies further on."""
        if opening is not None and self._container.codec == "h264":
            # FFmpeg works around faults of old x264 releases, whose name stands only in the first packet.
            self.context.skip_frame = "ALL"
            self.decode(opening)
        self.context.flush_buffers()

    def pass_over(self, packet: Packet) -> None:
        """Before a packet whose frame is not wanted. On the CPU it costs nothing to let it out and check it."""

    def finish(self) -> list[VideoFrame]:
        """The frames that are still held back."""
        return self.decode(None)

    def decode(self, packet: "Packet | None") -> list[VideoFrame]:
        """The frames that are ready. No packet means that there will be no more."""
        errors, _ = av.logging.get_last_error()
        try:
            frames = self.context.decode(packet)
        except av.FFmpegError as error:
            frames = []
            self.faults += 1
            if isinstance(error, MemoryError):
                raise
            count, logged = av.logging.get_last_error()
            if count > errors and logged and (size := _OVERSIZE.match(logged[2])):
                self._container.check_size(int(size[1]), int(size[2]))
        self._container.check_size(self.context.width, self.context.height)
        if packet is not None and (aspect := self.context.sample_aspect_ratio) != self._latest_aspect:
            self._latest_aspect, coded = aspect, fraction(aspect)
            # The container's word counts, unless the stream has changed its own since the start.
            changed = coded if coded != self._container.coded_pixel_aspect else None
            self._aspects.append((packet.pts or 0, changed))
        if self.faults:
            # FFmpeg often reports a lack of memory as invalid data. This raises MemoryError if that was the cause.
            np.empty(8 * self.pixels, np.uint8)
        return frames

    def orientation(self, first: VideoFrame) -> Orientation:
        """Only the stream's own decoder passes on the container's rotation, and WebM with alpha needs another."""
        if self._container.decoder != self._container.stream.codec_context.name:
            with closing(self._container.reopened()) as anew, suppress(av.FFmpegError):
                first = next(anew.input.decode(anew.stream), first)
        return Orientation.of(first)

    def shown(self, number: int, frame: VideoFrame, orientation: Orientation) -> Decoded:
        return Decoded(number, frame, self.pixel_aspect(frame), orientation, self._container.presentation)

    def pixel_aspect(self, frame: VideoFrame) -> Fraction:
        stamp = math.inf if frame.pts is None else frame.pts
        changed = next(aspect for since, aspect in reversed(self._aspects) if since <= stamp)
        return changed or self._container.pixel_aspect
