"""Tell from a packet's bytes, without decoding it, whether it will give exactly one frame. Pure."""

from collections.abc import Callable
from functools import partial

Check = Callable[[memoryview], bool]

_ALWAYS_ONE_FRAME = frozenset({"av1", "mpeg2video", "prores", "dnxhd", "mjpeg"})


def one_frame_check(codec: str, extradata: bytes | None) -> Check | None:
    """None for a codec whose packets cannot be counted as frames."""
    if codec in ("h264", "hevc"):
        at = 4 if codec == "h264" else 21
        if extradata and len(extradata) > at and not extradata.startswith((b"\0\0\1", b"\0\0\0\1")):
            return partial(_has_whole_picture, codec, (extradata[at] & 3) + 1)
        return bool  # start codes: the demuxer's parser has cut the stream into pictures
    if codec in _ALWAYS_ONE_FRAME:
        return bool
    return {"vp8": _vp8_is_shown, "vp9": _vp9_is_shown, "mpeg4": _mpeg4_is_coded}.get(codec)


def _has_whole_picture(codec: str, length_size: int, packet: memoryview) -> bool:
    """Whether units with their lengths in front fill the packet exactly, and a slice is among them."""
    at, found = 0, False
    while at + length_size < len(packet):
        header = packet[at + length_size]
        length = int.from_bytes(packet[at : at + length_size])
        found |= length > 0 and (1 <= header & 0x1F <= 5 if codec == "h264" else header >> 1 < 32)
        at += length_size + length
    return found and at <= len(packet)


def _vp8_is_shown(packet: memoryview) -> bool:
    return bool(packet[0] & 0x10)


def _vp9_is_shown(packet: memoryview) -> bool:
    if packet[0] >> 6 != 2:
        return False
    if packet[-1] >> 5 == 6:  # a superframe: hidden frames, then one that is shown
        return True
    bits = packet[0] << 1 if packet[0] & 0x30 == 0x30 else packet[0]  # profile 3 has one more bit
    return bool(bits & 0b1010)  # show_existing_frame or show_frame


def _mpeg4_is_coded(packet: memoryview) -> bool:
    """A placeholder for a frame that was dropped, or packed with the one before, is a bare header."""
    return len(packet) > 8 and bytes(packet).count(b"\0\0\1\xb6") == 1
