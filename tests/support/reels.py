"""Made-up scenes, filmed with known camera moves and joined with known transitions."""

import numpy as np
from PIL import Image

from tests.support.videos import write_video

WIDTH, HEIGHT = 160, 96
MOVES = {
    "static": {}, "pan_left": {"pan": -1}, "pan_right": {"pan": 1}, "tilt_up": {"tilt": -1}, "tilt_down": {"tilt": 1},
    "zoom_in": {"zoom": 1}, "zoom_out": {"zoom": -1},
}  # fmt: skip


def scene(seed):
    """A picture with detail at every scale, as photographs have."""
    random, side = np.random.default_rng(seed), (640, 384)
    layers = (
        np.asarray(Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)).resize(side, Image.Resampling.BICUBIC))
        for n in (8, 20, 50, 120)
    )
    grey = sum(layer[..., :1] * 0.7 + layer * 0.3 for layer in layers) / 4
    return Image.fromarray(np.clip((grey - 128) * 2.2 + 120, 0, 255).astype(np.uint8))


def film(picture, frames, pan=0.0, tilt=0.0, zoom=0.0, size=(WIDTH, HEIGHT), view=0.4):
    """The camera turns right by `pan` widths and down by `tilt` widths, and zooms in by `zoom`, over all frames.

    `picture` may be a list with one for each frame.
    """
    taken, pictures = [], picture if isinstance(picture, list) else [picture] * frames
    for picture, done in zip(pictures, np.linspace(-0.5, 0.5, frames), strict=True):
        width = picture.width * view
        x, y = picture.width / 2 + pan * done * width, picture.height / 2 + tilt * done * width
        across = width / (1 + zoom) ** done / 2
        down = across * size[1] / size[0]
        taken.append(
            np.asarray(picture.resize(size, Image.Resampling.BILINEAR, (x - across, y - down, x + across, y + down)))
        )
    return taken


def flat(frames, level=0):
    return [np.full((HEIGHT, WIDTH, 3), level, np.uint8)] * frames


def blend(leaving, coming):
    """Every frame holds some of both."""
    shares = np.linspace(0, 1, len(leaving) + 2)[1:-1]
    return [
        (a * (1 - share) + b * share).round().astype(np.uint8)
        for a, b, share in zip(leaving, coming, shares, strict=True)
    ]


def write_reel(path, frames, **options):
    height, width, _ = frames[0].shape
    return write_video(path, len(frames), width=width, height=height, paint=lambda at, *_: frames[at], **options)
