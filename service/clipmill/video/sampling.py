"""An open video: from a span and a planner to a clip."""

import hashlib
import os

import numpy as np

from clipmill.clip import Clip, Flag, Planner, Shape, Span, Split
from clipmill.video.container import Container
from clipmill.video.nvdec import Nvdec
from clipmill.video.picture import Decoded, Orientation, paint
from clipmill.video.sources.source import Source
from clipmill.video.timeline import Timeline, choose, cut, mend_times, split


class Video:
    def __init__(self, source: Source, max_pixels: int, nvdec: Nvdec | None) -> None:
        self.source = source
        self._max_pixels = max_pixels

    def sample(self, span: Span, planner: Planner, pixels: int) -> Clip | Split:
        container = Container(self.source, self._max_pixels)
        frames = [frame for packet in [*container.packets(), None] for frame in container.stream.decode(packet)]
        container.close()
        usual = max(round(1 / container.rate / container.tick), 1)
        ticks = mend_times([frame.pts for frame in frames], usual, float("inf"))
        timeline, clamped = cut(Timeline(0, [*ticks, ticks[-1] + usual], container.tick), span)
        decoded = [Decoded(n, frame, container.pixel_aspect, Orientation.of(frame)) for n, frame in enumerate(frames)]
        size = decoded[timeline.first].display_size
        plan = planner(Shape(timeline.count, timeline.duration, *size))
        flags = plan.flags + ((Flag.RANGE_CLAMPED,) if clamped else ())
        if plan.windows > 1:
            return Split(timeline.first, timeline.last, split(timeline, plan.windows), flags)
        chosen = choose(timeline, plan.count)
        for number in chosen:
            os.write(pixels, paint(decoded[number], size, plan.width, plan.height).tobytes())
        key = hashlib.sha256(repr((self.source.fingerprint, timeline.first, chosen, plan)).encode()).hexdigest()
        empty = np.empty((0, plan.height, plan.width, 3), np.uint8)
        seconds = tuple(map(timeline.seconds, chosen))
        return Clip(empty, tuple(chosen), seconds, timeline.first, timeline.last, timeline.duration, key, flags)

    def close(self) -> None:
        self.source.close()
