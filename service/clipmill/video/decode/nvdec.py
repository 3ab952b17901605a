"""Decoding on an NVIDIA GPU, beside the engine.

NVDEC is a chip of its own, but two things interrupt the engine's kernels: making a decoder, which also takes as long
as a clip does, and each frame that comes out of one. So a video's clips share a decoder, and only wanted
frames come out. Videos never share one: where a picture is damaged, NVDEC leaves what its memory held before.
"""

import ctypes
from functools import cached_property
from typing import cast

import av
from av import VideoFrame
from av.codec.hwaccel import HWAccel
from av.video.codeccontext import VideoCodecContext

from clipmill.video.decode.codec import Codec
from clipmill.video.decode.discard import discard
from clipmill.video.demux.container import Container, Packet
from clipmill.video.demux.index import SeekUnreliable
from clipmill.video.fallback import Reason

_CODECS = frozenset({"h264", "hevc", "vp9"})
_PIXEL_FORMATS = frozenset({"yuv420p", "yuvj420p", "yuv420p10le"})
_LASTING = ("color_range", "colorspace", "color_trc", "color_primaries", "reorder_depth")


class GpuCodec(Codec):
    """A decoder that serves one clip of a video after another."""

    def __init__(self, container: Container, context: VideoCodecContext) -> None:
        super().__init__(container, context)
        self._met_other_parameters = False
        self._idr = b""  # the latest, until the frames that follow it are out

    def may_serve(self, container: Container) -> bool:
        """Whether this is its video, and no earlier clip has left it a setting, such as a colour tag."""
        unchanged = all(getattr(self.context, name) == container.parameters[name] for name in _LASTING)
        steady = not self.faults and not self._met_other_parameters and len(self._aspects) <= 2
        return container is self._container and unchanged and steady

    def start_at(self, keyframe: Packet, opening: "Packet | None") -> None:
        bitstream = self._container.bitstream
        if self._container.codec != "h264":
            self.context.flush_buffers()
            return
        if opening is not None and bitstream.changes_parameters(bytes(opening)):
            raise SeekUnreliable(Reason.PARAMETERS, "the first packet corrects the container's parameters")
        # A flush of H.264 makes FFmpeg build a new decoder. An IDR picture forgets the past without one.
        if not bitstream.is_idr(bytes(keyframe)):
            raise SeekUnreliable(Reason.KEYFRAMES, "the keyframe is not an IDR picture")
        self.finish()

    def pass_over(self, packet: Packet) -> None:
        discard(packet)

    def decode(self, packet: "Packet | None") -> list[VideoFrame]:
        if packet is not None:
            data, bitstream = bytes(packet), self._container.bitstream
            self._met_other_parameters |= bitstream.changes_parameters(data)
            if bitstream.is_idr(data):
                self._idr = data
        return super().decode(packet)

    def finish(self) -> list[VideoFrame]:
        if self._container.codec != "h264":
            return super().finish()
        # After the end of a stream only a flush would go on, so copies of a picture push the last frames out.
        idr, self._idr = self._idr, b""
        frames = []
        for _ in range(self.context.reorder_depth + 1 if idr else 0):
            discard(copy := cast(Packet, av.Packet(idr)))
            frames += super().decode(copy)
        return frames


class Nvdec:
    """One process's use of a GPU. `gpu` counts round the visible ones."""

    def __init__(self, gpu: int) -> None:
        self._gpu = gpu
        self._first_context: VideoCodecContext | None = None
        self._kept: GpuCodec | None = None

    def codec(self, container: Container) -> GpuCodec:
        """A decoder whose frames stay on the GPU until they are scaled."""
        if self._kept is None or not self._kept.may_serve(container):
            known = container.decoder in _CODECS and container.stream.codec_context.pix_fmt in _PIXEL_FORMATS
            if (context := self.context(container.codec) if known else None) is None:
                raise SeekUnreliable(Reason.GPU_UNSUPPORTED, "the GPU cannot decode this video")
            self._kept = GpuCodec(container, context)
        return self._kept

    def context(self, codec: str) -> VideoCodecContext | None:
        if not self._gpus:
            return None
        device = HWAccel("cuda", str(self._gpu % self._gpus), allow_software_fallback=False, is_hw_owned=True)
        try:
            context = av.CodecContext.create(codec, "r", device)
        except (av.FFmpegError, ValueError):
            return None
        if not isinstance(context, VideoCodecContext) or not context.is_hwaccel:
            return None
        if self._first_context is None:
            # CUDA's context is slow to make, and lives only as long as some decoder refers to it.
            self._first_context = context
            return self.context(codec)
        return context

    @cached_property
    def _gpus(self) -> int:
        try:
            cuda = ctypes.CDLL("libcuda.so.1")
        except OSError:
            return 0
        count = ctypes.c_int(0)
        return 0 if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) else count.value
