"""Find frames by a plain decode from the start. This defines their numbers, so it is always right, and slow."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

from clipmill.clip import Span
from clipmill.video.decode.codec import Codec
from clipmill.video.decode.reader import Clock
from clipmill.video.demux.container import Container
from clipmill.video.demux.diagnosis import unreadable
from clipmill.video.demux.index import REORDER_FRAMES
from clipmill.video.image.transform import Decoded
from clipmill.video.timeline import Timeline, ends_before, mend_times


class _Pass:
    """One decode from the start, which can be taken up again. Packets go by their order in the file."""

    def __init__(self, container: Container) -> None:
        self.container = container
        self.codec = Codec(container)
        self.stamps: list[int | None] = []  # by packet
        self.durations = array("q")  # by packet
        self.positions = array("q")  # by packet, in bytes
        self.keys = [0]
        self.bad: set[int] = set()
        self.sources = array("q")  # each frame's packet
        self.shown: list[int | None] = []  # each frame's stamp
        self.frames = self._frames()

    def _frames(self) -> Iterator[Decoded]:
        container, codec = self.container, self.codec
        orientation, faults = None, 0
        packets = container.packets()
        while True:
            packet, order = next(packets, None), len(self.stamps)
            if packet is not None:
                self.stamps.append(packet.pts)
                self.durations.append(packet.duration or 0)
                self.positions.append(packet.pos or max(self.positions[-1:], default=0))
                if packet.is_keyframe:
                    self.keys.append(order)
                if packet.is_corrupt or container.bitstream.is_broken(bytes(packet)):
                    self.bad.add(order)
                packet.pts = order  # the decoder hands this on to the packet's frame
            frames = codec.decode(packet)
            if faults != (faults := container.faults + codec.faults):
                self.bad.add(order)
            for frame in frames:
                self.sources.append(len(self.stamps) - 1 if frame.pts is None else frame.pts)
                # AVI stores no display times: a frame is due with the packet that makes it come out.
                self.shown.append(frame.dts if container.format == "avi" else self.stamps[self.sources[-1]])
                if frame.is_corrupt:
                    self.bad.add(self.sources[-1])
                orientation = orientation or codec.orientation(frame)
                yield codec.shown(len(self.sources) - 1, frame, orientation)
            if packet is None:
                return

    def close(self) -> None:
        self.container.close()


class SequentialReader:
    """One pass learns the frames' times. Only then can frames be chosen, so a second follows to take them."""

    def __init__(self, container: Container) -> None:
        self._taking: _Pass | None = None
        with ExitStack() as on_error:
            self._timing = on_error.enter_context(closing(_Pass(container.reopened())))
            self._timing.codec.skip_loop_filter()
            opening = next(self._timing.frames, None)
            if opening is None:
                raise unreadable(container.why_no_frames())
            on_error.pop_all()
        self.opening = opening
        self._ended = False

    def every_frame(self) -> Iterator[Decoded]:
        """All frames, with rough pixels, from the pass that learns their times. Only for a reader not yet used."""
        yield self.opening
        yield from self._timing.frames
        self._ended = True

    def timeline(self, span: Span) -> Timeline:
        while True:
            timeline = self._so_far()
            settled = max(timeline.last - REORDER_FRAMES, 0)
            if self._ended or ends_before(span, settled, timeline.seconds(settled)):
                return timeline
            for _ in range(max(REORDER_FRAMES, timeline.count // 16)):
                self._ended = next(self._timing.frames, None) is None

    def _so_far(self) -> Timeline:
        timing, container = self._timing, self._timing.container
        ticks = mend_times(timing.shown, container.frame_ticks, container.longest_gap)
        last = timing.durations[timing.sources[-1]] if timing.shown[-1] is not None else 0
        return Timeline(
            0, [*ticks, ticks[-1] + (last if last > 0 else container.frame_ticks)], container.tick, self._ended
        )

    def frames(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        if self._taking is None or len(self._taking.sources) > numbers[0]:
            self._stop_taking()
            self._taking = _Pass(self._timing.container.reopened())
        for number in numbers:
            decoded = next((decoded for decoded in self._taking.frames if decoded.number == number), None)
            if decoded is None:
                raise unreadable(f"the video is damaged: frame {number} does not decode every time")
            yield decoded

    def clock(self, seconds: float) -> Clock:
        timing, ticks, tick = self._timing, self._so_far().ticks, self._timing.container.tick
        stamped = (stamp - at for stamp, at in zip(timing.shown, ticks, strict=False) if stamp is not None)
        origins = list(dict.fromkeys(stamped)) or [0]
        number = bisect_right(ticks, seconds / tick, hi=len(timing.sources)) - 1
        if number <= 0 or (len(origins) > 1 and not timing.container.seeks_by_byte):  # a stamp may stand twice
            return Clock(origins)
        place = origins[0] + ticks[number], timing.positions[timing.sources[number]]
        return Clock(origins, float(ticks[number] * tick), place)

    def is_damaged(self, first: int, last: int) -> bool:
        timing = self._timing
        packets = timing.sources[first : last + 1]
        since = timing.keys[bisect_right(timing.keys, min(packets)) - 1]
        until = len(timing.stamps) if last + 1 == len(timing.sources) else max(packets)
        return any(since <= packet <= until for packet in timing.bad)

    def _stop_taking(self) -> None:
        if self._taking is not None:
            self._taking.close()
            self._taking = None

    def close(self) -> None:
        self._stop_taking()
        self._timing.close()
