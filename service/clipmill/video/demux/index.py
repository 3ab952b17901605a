"""Number a video's frames from its packets, without decoding them. Whatever looks unusual raises SeekUnreliable."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from clipmill.clip import Span
from clipmill.video.demux.container import Container, Packet
from clipmill.video.fallback import Reason
from clipmill.video.timeline import Timeline, ends_before, starts_by

REORDER_FRAMES = 18
"""A frame is stored fewer than this many places from where it is shown."""


class SeekUnreliable(Exception):
    """Seeking might not give the frames of a plain decode."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Keyframe:
    """A place from which packets can be read and counted: the start of the file, or a keyframe."""

    position: int  # in bytes
    frames_before: int  # in the order of storage
    stamp: int  # about when it is shown
    seek_stamp: int


@dataclass(frozen=True)
class PacketScan:
    """What a scan has found."""

    timeline: Timeline
    keys: list[tuple[int, Keyframe]]  # where a decode can start, and the first frame that it gives
    in_stored_order: list[range]  # the frames of each keyframe's group whose stamps never change order

    def reorders_throughout(self, first: int, last: int) -> bool:
        return not any(group.start <= last and first < group.stop for group in self.in_stored_order)


class PacketIndex:
    """It keeps the keyframes, and reads the packets between them when they are asked for."""

    def __init__(self, container: Container, start: Keyframe, shortest: float, use_table: bool) -> None:
        """`start.stamp` is the first frame's. Frames closer than `shortest` ticks would be fields."""
        self.container = container
        self.origin = start.stamp
        self._shortest = shortest
        self._keyframes = [start, *(self._from_table() if use_table else ())]

    def _from_table(self) -> Iterator[Keyframe]:
        """MP4 lists every packet, so frames can be counted without reading them. It lists no display times."""
        count, key, previous = 0, None, None
        for entry in self.container.stream.index_entries:
            if not entry.size or (entry.is_discard and count > REORDER_FRAMES) or (key and entry.pos < key[0]):
                break  # the end of an edit
            if previous is not None and entry.timestamp - previous < self._shortest:
                break
            if entry.is_keyframe and count:
                if key is not None and previous is not None:
                    yield Keyframe(*key, seek_stamp=previous)  # a seek to the keyframe's own stamp lands one too early
                key = (entry.pos, count, entry.timestamp)
            count, previous = count + (not entry.is_discard), entry.timestamp
        if key is not None and previous is not None:
            yield Keyframe(*key, seek_stamp=previous)

    def scan(self, span: Span) -> PacketScan:
        """Frames from a keyframe before the span to a little past it."""
        after = bisect_left(
            self._keyframes, True, 1, key=lambda at: not self._starts_by(span, at.frames_before, at.stamp)
        )
        for keyframe in reversed(self._keyframes[max(after - 3, 0) : after]):
            scan = self._scan_from(keyframe, span)
            # A keyframe's stamp is rough, and the frames stored just after a keyframe may be shown before it.
            if scan and self._starts_by(span, scan.timeline.first, scan.timeline.ticks[0] + self.origin):
                return scan
        raise SeekUnreliable(Reason.KEYFRAMES, "no keyframe comes before the range")

    def keyframe_before(self, seconds: float) -> Keyframe:
        """The last that is known to come before this time, or else the start."""
        stamp = self.origin + seconds / self.container.tick
        return self._keyframes[bisect_left(self._keyframes, stamp, 1, key=lambda known: known.stamp) - 1]

    def _starts_by(self, span: Span, number: int, stamp: int) -> bool:
        return starts_by(span, number, float((stamp - self.origin) * self.container.tick))

    def _scan_from(self, keyframe: Keyframe, span: Span) -> PacketScan | None:
        container, tick = self.container, float(self.container.tick)
        stamps, keys = array("q"), [(self.origin, keyframe)]
        latest, duration, past, faults = self.origin - 1, 0, 0, None
        end = None if span.end_seconds is None else int(min(self.origin + span.end_seconds / tick, 2**62))
        container.expect(keyframe.position, end, span.end_frame, spare=REORDER_FRAMES + 4)
        for packet in self.packets_from(keyframe):
            stamp, number = packet.pts, keyframe.frames_before + len(stamps)
            if stamp is None:
                raise SeekUnreliable(Reason.TIMESTAMPS, "a packet has no time")
            if packet.is_discard or (stamp < self.origin and not keyframe.frames_before and number < REORDER_FRAMES):
                continue  # the decoder drops it
            faults = container.faults if faults is None else faults
            if packet.is_corrupt or container.faults != faults or not self._is_one_frame(packet):
                if not past and container.is_cut_off() and next(container.packets(), None) is None:
                    break
                raise SeekUnreliable(Reason.DAMAGE, "a packet may not be exactly one frame")
            if not stamps and keyframe.frames_before:
                if not packet.is_keyframe:
                    raise SeekUnreliable(Reason.KEYFRAMES, "the table of keyframes is wrong")
                keys = [(stamp, keyframe)]
            elif packet.is_keyframe and stamps and packet.pos is not None:
                if stamp <= latest or packet.pos <= keys[-1][1].position:
                    raise SeekUnreliable(Reason.TIMESTAMPS, "the video goes back on itself")
                keys.append((stamp, Keyframe(packet.pos, number, stamp, stamp)))
            if stamp > latest:
                latest, duration = stamp, packet.duration or 0
            stamps.append(stamp)
            past += ends_before(span, number, (stamp - self.origin) * tick)
            if past > REORDER_FRAMES:
                break
        ended = past <= REORDER_FRAMES
        # Frames just before a cut may be missing. A span that reaches the cut is refused anyway.
        if ended and (past if container.is_cut_off() else container.faults != faults):
            raise SeekUnreliable(Reason.DAMAGE, "the end is damaged")
        if not stamps:
            return None
        return self._checked_scan(keyframe, stamps, keys, duration if duration > 0 else container.frame_ticks, ended)

    def _is_one_frame(self, packet: Packet) -> bool:
        if self.container.parameters_change:
            raise SeekUnreliable(Reason.PARAMETERS, "the decoder's parameters change")
        return self.container.bitstream.is_one_frame(bytes(packet))

    def _checked_scan(
        self,
        keyframe: Keyframe,
        stamps: "array[int]",
        keys: list[tuple[int, Keyframe]],
        last_duration: int,
        ended: bool,
    ) -> PacketScan:
        stored = np.asarray(stamps)
        order = np.argsort(stored)
        shown = stored[order]
        gaps, moves = np.diff(shown), np.abs(order - np.arange(len(order)))
        if (gaps < self._shortest).any() or (gaps > self.container.longest_gap).any() or moves.max() >= REORDER_FRAMES:
            raise SeekUnreliable(Reason.TIMESTAMPS, "times repeat or jump")
        if not keyframe.frames_before and shown[0] != self.origin:
            raise SeekUnreliable(Reason.TIMESTAMPS, "the first packet is not the first frame")
        places = np.searchsorted(shown, [stamp for stamp, _ in keys]).tolist()
        ticks = array("q", (shown[places[0] :] - self.origin).tobytes())
        ticks.append(ticks[-1] + last_duration)
        timeline = Timeline(keyframe.frames_before + places[0], ticks, self.container.tick, ended)
        numbered = [
            (keyframe.frames_before + place, self._remember(key)) for place, (_, key) in zip(places, keys, strict=True)
        ]
        before = keyframe.frames_before
        groups = pairwise([*places, len(shown)])
        return PacketScan(
            timeline, numbered, [range(before + a, before + b) for a, b in groups if not moves[a:b].any()]
        )

    def _remember(self, keyframe: Keyframe) -> Keyframe:
        """Only for a keyframe whose scan has passed every check, since later scans start from it."""
        at = bisect_left(self._keyframes, keyframe.frames_before, key=lambda known: known.frames_before)
        if at == len(self._keyframes) or self._keyframes[at].frames_before != keyframe.frames_before:
            self._keyframes.insert(at, keyframe)
        if self._keyframes[at].position != keyframe.position:
            raise SeekUnreliable(Reason.KEYFRAMES, "the packets disagree with their table")
        return self._keyframes[at]

    def packets_from(self, keyframe: Keyframe) -> Iterator[Packet]:
        """A seek may land anywhere, so each try starts further back, and the last at the start of the file."""
        at = bisect_left(self._keyframes, keyframe.frames_before, key=lambda known: known.frames_before)
        for start in (keyframe, self._keyframes[max(at - 1, 0)], None):
            if start is None:
                self.container.rewind()
            else:
                self.container.seek(start.seek_stamp, start.position)
            packets = self.container.packets()
            first = next((packet for packet in packets if (packet.pos or 0) >= keyframe.position), None)
            if first is not None and first.pos == keyframe.position:
                return chain([first], packets)
        raise SeekUnreliable(Reason.KEYFRAMES, "a keyframe cannot be found again")
