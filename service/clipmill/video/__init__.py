"""From a URL to sampled frames. FFmpeg and the network are touched only in decoder processes."""

from clipmill.video.pool.pool import DecoderPool

__all__ = ["DecoderPool"]
