"""Tell from a packet's bytes, without decoding it, whether it is whole and what it holds. Pure."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

_ALWAYS_ONE_FRAME = frozenset({"av1", "mpeg2video", "prores", "dnxhd", "mjpeg"})
_HOLE = bytes(32)
_START_CODE = re.compile(rb"\0\0\x01(?=.)", re.DOTALL)
_SLICES = {"h264": range(1, 6), "hevc": range(32)}
_PARAMETER_SETS = {"h264": (7, 8), "hevc": (32, 33, 34)}
_H264_IDR = 5


class Bitstream:
    """The rules of one stream's packets."""

    def __init__(self, codec: str, extradata: bytes | None) -> None:
        self._codec = codec
        self._extradata = extradata or b""
        self._length_size = _length_size(codec, self._extradata)
        self._is_shown: Callable[[bytes], bool] | None = {
            "vp8": _vp8_is_shown,
            "vp9": _vp9_is_shown,
            "mpeg4": _mpeg4_is_coded,
        }.get(codec)
        self.may_hide_frames = self._is_shown is not None
        self.is_countable = self.may_hide_frames or codec in _ALWAYS_ONE_FRAME or codec in ("h264", "hevc")

    def is_one_frame(self, packet: bytes) -> bool:
        if self._length_size:
            return bool(self._slices(packet))
        return self._is_shown is None or self._is_shown(packet)

    def is_broken(self, packet: bytes) -> bool:
        return bool(self._length_size) and self._slices(packet) is None

    def is_idr(self, packet: bytes) -> bool:
        """Whether it holds an H.264 picture that resets the decoder."""
        return self._codec == "h264" and any(self._kind(packet[at]) == _H264_IDR for at, _ in self._units(packet))

    def changes_parameters(self, packet: bytes) -> bool:
        """Whether it holds a parameter set other than those that the stream began with."""
        kinds = _PARAMETER_SETS.get(self._codec, ())
        return bool(kinds) and any(
            self._kind(packet[start]) in kinds and packet[start:end].rstrip(b"\0") not in self._extradata
            for start, end in self._units(packet)
        )

    def _slices(self, packet: bytes) -> int | None:
        """How many slices an H.264 or HEVC packet holds, or None if it breaks the format's rules."""
        count = 0
        for start, end in self._units(packet):
            if end > len(packet):
                return None
            if self._kind(packet[start]) in _SLICES[self._codec]:
                count += 1
                # A slice may be padded with zeros, but never holds them. Decoders take such a hole for picture data.
                if (hole := packet.find(_HOLE, start, end)) >= 0 and packet[hole:end].strip(b"\0"):
                    return None
        return count

    def _units(self, packet: bytes) -> Iterator[tuple[int, int]]:
        """Where each unit of an H.264 or HEVC packet starts, and where it claims to end."""
        if not self._length_size:
            starts = [code.end() for code in _START_CODE.finditer(packet)]
            yield from ((start, after - 3) for start, after in pairwise([*starts, len(packet) + 3]))
            return
        end = 0
        while (start := end + self._length_size) < len(packet):
            end = start + int.from_bytes(packet[end:start])
            if end > start:
                yield start, end

    def _kind(self, header: int) -> int:
        return header & 0x1F if self._codec == "h264" else header >> 1


def _length_size(codec: str, extradata: bytes) -> int:
    """How many bytes give each unit's length. With start codes it is 0, and FFmpeg's parser cuts out the pictures."""
    at = {"h264": 4, "hevc": 21}.get(codec, len(extradata))
    return 0 if at >= len(extradata) or extradata.startswith((b"\0\0\1", b"\0\0\0\1")) else (extradata[at] & 3) + 1


def _vp8_is_shown(packet: bytes) -> bool:
    return bool(packet[0] & 0x10)


def _vp9_is_shown(packet: bytes) -> bool:
    if packet[0] >> 6 != 2:
        return False
    if packet[-1] >> 5 == 6:  # a superframe: hidden frames, then one that is shown
        return True
    bits = packet[0] << 1 if packet[0] & 0x30 == 0x30 else packet[0]  # profile 3 has one more bit
    return bool(bits & 0b1010)  # show_existing_frame or show_frame


def _mpeg4_is_coded(packet: bytes) -> bool:
    """A placeholder for a frame that was dropped, or packed with the one before, is a bare header."""
    return len(packet) > 8 and packet.count(b"\0\0\1\xb6") == 1
