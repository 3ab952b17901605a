"""Seek to a keyframe and decode only what the frames depend on. Whatever looks unusual raises SeekUnreliable."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from av import VideoFrame
from av.video.frame import PictureType

from clipmill.clip import Span
from clipmill.video.decode.codec import Codec
from clipmill.video.decode.nvdec import Nvdec
from clipmill.video.decode.reader import Clock
from clipmill.video.demux.container import Container, Packet
from clipmill.video.demux.index import REORDER_FRAMES, Keyframe, PacketIndex, SeekUnreliable
from clipmill.video.fallback import Reason
from clipmill.video.image.transform import Decoded
from clipmill.video.timeline import Timeline

_FORMATS = frozenset({"mov", "matroska", "mpegts", "flv"})
_OPENING_PACKETS = 1000


class SeekingReader:
    def __init__(self, container: Container) -> None:
        if container.format not in _FORMATS or not container.bitstream.is_countable:
            raise SeekUnreliable(Reason.FORMAT, "the format does not say when each frame is shown")
        codec = Codec(container)
        codec.skip_loop_filter()
        packets, frames = _opening(container, codec)
        self._first_packet = first = packets[0]
        stamps = [packet.pts for packet in packets if not packet.is_discard and packet.pts is not None]
        if not frames or (origin := frames[0].pts) is None or first.pos is None or first.pts is None:
            raise SeekUnreliable(Reason.TIMESTAMPS, "the start gives no frame with a time")
        lost = any(stamp < origin for stamp in stamps)
        if lost and not frames[0].key_frame:
            raise SeekUnreliable(Reason.KEYFRAMES, "the video starts without a keyframe")
        shortest = 0.75 * ((frames[1].pts or 0) - origin) if frames[0].interlaced_frame and frames[1:] else 0
        start = Keyframe(first.pos, 0, origin, first.pts)
        use_table = container.format == "mov" and not lost and not container.bitstream.may_hide_frames
        self.index = PacketIndex(container, start, max(shortest, 1), use_table)
        self.opening = codec.shown(0, frames[0], codec.orientation(frames[0]))
        self.nvdec: Nvdec | None = None

    def timeline(self, span: Span) -> Timeline:
        self._scan = self.index.scan(span)
        return self._scan.timeline

    def clock(self, seconds: float) -> Clock:
        origin, key = self.index.origin, self.index.keyframe_before(seconds)
        place = (key.seek_stamp, key.position) if key.frames_before else None
        return Clock([origin], float((key.stamp - origin) * self.index.container.tick), place)

    def is_damaged(self, first: int, last: int) -> bool:
        return False  # damage raises SeekUnreliable

    def frames(self, numbers: Sequence[int], *, rough: bool = False) -> Iterator[Decoded]:
        container = self.index.container
        codec = self.nvdec.codec(container) if self.nvdec else Codec.fresh(container)
        if rough:
            codec.skip_loop_filter()
        for key_number, keyframe, run in self._runs(numbers):
            yield from self._decode(codec, key_number, keyframe, run)

    def _runs(self, numbers: Sequence[int]) -> list[tuple[int, Keyframe, list[int]]]:
        """The frames, grouped by the keyframe from which they are best decoded."""
        keys = self._scan.keys
        runs: list[tuple[int, Keyframe, list[int]]] = []
        for number in numbers:
            key_number, keyframe = keys[bisect_right(keys, number, key=lambda key: key[0]) - 1]
            if not runs or key_number > runs[-1][2][-1] + 1:
                runs.append((key_number, keyframe, []))
            runs[-1][2].append(number)
        return runs

    def _decode(self, codec: Codec, key_number: int, keyframe: Keyframe, numbers: list[int]) -> Iterator[Decoded]:
        timeline, origin = self._scan.timeline, self.index.origin
        wanted = {timeline.ticks[number - timeline.first] + origin: number for number in numbers}
        begin = timeline.ticks[key_number - timeline.first] + origin
        reordered = self._scan.reorders_throughout(key_number, numbers[-1])
        previous = None
        for frame in self._feed(codec, keyframe, set(wanted), begin, reordered):
            stamp = frame.pts
            if stamp is not None and stamp < begin and previous is None:
                continue  # it is shown before the keyframe, and may need what came before that
            if previous is None and keyframe.frames_before and (stamp != begin or frame.pict_type != PictureType.I):
                raise SeekUnreliable(Reason.KEYFRAMES, "the keyframe is not a whole picture")
            if stamp is None or frame.is_corrupt or (previous is not None and stamp <= previous):
                raise SeekUnreliable(Reason.DAMAGE, "a frame is damaged or out of order")
            if self.nvdec and frame.interlaced_frame:
                raise SeekUnreliable(Reason.INTERLACED, "deinterlacing needs frames in main memory")
            previous = stamp
            if stamp in wanted:
                yield codec.shown(wanted.pop(stamp), frame, self.opening.orientation)
                if not wanted and reordered:  # else the frames that follow may still show that its stamp is wrong
                    return
        if wanted:
            raise SeekUnreliable(Reason.DAMAGE, "a frame did not come out")

    def _feed(
        self, codec: Codec, keyframe: Keyframe, unfed: set[int], begin: int, reordered: bool
    ) -> Iterator[VideoFrame]:
        """Decode until the packets with these stamps are in, skipping the others where nothing refers to them."""
        # Stamps that never change order may be wrong, and only the order in which all frames come out would show it.
        trusted = reordered or not self.index.container.parameters["reorder_depth"]
        skips = trusted and self.index.container.codec in ("h264", "hevc", "mpeg2video")
        spare = 0 if trusted else REORDER_FRAMES
        packets = self.index.packets_from(keyframe)
        codec.start_at(first := next(packets), self._first_packet if keyframe.frames_before else None)
        for packet in chain([first], packets):
            if not unfed and (spare := spare - 1) < 0:
                break
            stamp, faults = packet.pts or 0, codec.faults
            unwanted = skips and stamp not in unfed and stamp != begin
            codec.context.skip_frame = "NONREF" if unwanted else "DEFAULT"
            if not packet.is_discard:
                unfed.discard(stamp)
            if unwanted:
                codec.pass_over(packet)
            frames = codec.decode(packet)
            if codec.faults != faults and stamp >= begin:
                raise SeekUnreliable(Reason.DAMAGE, "a packet is damaged")
            if skips and not reordered and codec.context.reorder_depth:
                raise SeekUnreliable(Reason.TIMESTAMPS, "the frames begin to change order, and their times do not")
            yield from frames
        yield from codec.finish()


def _opening(container: Container, codec: Codec) -> tuple[list[Packet], list[VideoFrame]]:
    """The first frame or two of a plain decode, and the packets that were read for them."""
    rest = container.packets()
    ahead = list(islice(rest, 2))
    if not ahead:
        raise SeekUnreliable(Reason.DAMAGE, "there are no packets")
    first = ahead[0]
    if first.is_keyframe and not first.is_discard and (ahead[-1].pts or 0) >= (first.pts or 0):
        frames = codec.decode(first) + codec.decode(None)
        if frames and not frames[0].interlaced_frame:
            return ahead, frames
        codec.context.flush_buffers()
    packets, frames = [], []
    for packet in islice(chain(ahead, rest), _OPENING_PACKETS):
        packets.append(packet)
        if len(frames := frames + codec.decode(packet)) > 1:
            return packets, frames
    return packets, frames + codec.decode(None)
