"""Whether two clips are the same footage, by their frames. It runs in a decoder process."""

from clipmill.video.compare.footage import LEAST_LENGTH, Copy, Moments, compare, moments_of, outline_of

__all__ = ["LEAST_LENGTH", "Copy", "Moments", "compare", "moments_of", "outline_of"]
