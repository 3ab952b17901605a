"""Set FFmpeg's discard flag on a packet, which PyAV can only read.

Such a packet is decoded, so that other frames can refer to it, but its own frame does not come out.
"""

import ctypes

from clipmill.video.demux.container import Packet

_DISCARD = 4
# A Cython object holds its table of methods and then its fields, of which the AVPacket is the first.
_FIRST_FIELD = object.__basicsize__ + ctypes.sizeof(ctypes.c_void_p)
_LOWEST_ADDRESS = 1 << 16


class _AVPacket(ctypes.Structure):
    _fields_ = (
        ("buf", ctypes.c_void_p),
        ("pts", ctypes.c_int64),
        ("dts", ctypes.c_int64),
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_int),
        ("stream_index", ctypes.c_int),
        ("flags", ctypes.c_int),
    )


def discard(packet: Packet) -> None:
    """Does nothing under a PyAV that lays its packets out in another way, so the frame may still come out."""
    address = ctypes.c_size_t.from_address(id(packet) + _FIRST_FIELD).value
    if address >= _LOWEST_ADDRESS:
        fields = _AVPacket.from_address(address)
        if (fields.data, fields.size) == (packet.buffer_ptr, packet.size):
            fields.flags |= _DISCARD
