"""Decoding on an NVIDIA GPU."""

import ctypes
from functools import cached_property

import av
from av.codec.hwaccel import HWAccel
from av.video.codeccontext import VideoCodecContext

_CODECS = frozenset({"h264", "hevc", "vp9", "av1"})
_PIXEL_FORMATS = frozenset({"yuv420p", "yuvj420p", "yuv420p10le"})


class Nvdec:
    """One process's use of a GPU. Processes take the visible GPUs in turn, by their seat number."""

    def __init__(self, seat: int) -> None:
        self._seat = seat
        self._first_context: VideoCodecContext | None = None

    def context(self, codec: str, pixel_format: str | None) -> VideoCodecContext | None:
        """A new decoder whose frames stay on the GPU until they are scaled, or None if there can be none."""
        if codec not in _CODECS or pixel_format not in _PIXEL_FORMATS or not self._gpus:
            return None
        device = HWAccel("cuda", str(self._seat % self._gpus), allow_software_fallback=False, is_hw_owned=True)
        try:
            context = av.CodecContext.create(codec, "r", device)
        except (av.FFmpegError, ValueError):
            return None
        if not isinstance(context, VideoCodecContext) or not context.is_hwaccel:
            return None
        if self._first_context is None:
            # CUDA's context is slow to make, and lives only as long as some decoder refers to it.
            self._first_context = context
            return self.context(codec, pixel_format)
        return context

    @cached_property
    def _gpus(self) -> int:
        try:
            cuda = ctypes.CDLL("libcuda.so.1")
        except OSError:
            return 0
        count = ctypes.c_int(0)
        return 0 if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) else count.value
