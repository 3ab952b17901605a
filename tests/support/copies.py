"""Takes from a fixed camera, and edited copies of them."""

import hashlib

import numpy as np

from tests.support.decoding import ffmpeg
from tests.support.reels import film, scene, write_reel

STAMP = "drawbox=200:130:80:24:white@0.8:fill"


def take(path, right=0, down=0, side=8, colour=(220, 30, 30), wait=0, top=40, seed=1):
    """Two seconds in which a small thing moves, before a scene or else a plain wall."""
    behind = np.full((192, 320, 3), 120, np.uint8) if seed is None else film(scene(seed), 1, size=(320, 192))[0]
    frames = [behind.copy() for _ in range(40)]
    for at, frame in enumerate(frames):
        row, column = top + down * max(at - wait, 0), 40 + right * max(at - wait, 0)
        frame[row : row + side, column : column + side] = colour
    return write_reel(path, frames, fps=20, options={"preset": "ultrafast"})


def copy_of(path, filters, *options):
    copy = path.with_stem(hashlib.sha256(repr((path.name, filters, options)).encode()).hexdigest()[:8])
    ffmpeg("-i", path, "-vf", filters, "-preset", "ultrafast", *options, copy)
    return copy
