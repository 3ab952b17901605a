"""From a URL to sampled frames. FFmpeg runs only in decoder processes."""

from clipmill.video.pool.pool import DecoderPool

__all__ = ["DecoderPool"]
