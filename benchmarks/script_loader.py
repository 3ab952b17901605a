"""The loader of the batch script that clipmill replaces, written from its description. Needs imageio-ffmpeg."""

import imageio.v2 as imageio
from PIL import Image


def load_clip(path, start_frame, end_frame):
    """Decode from frame 0, every frame to RGB, and keep each `int(fps)`-th of the range as a full-size image."""
    with imageio.get_reader(str(path), "ffmpeg") as reader:
        step = int(reader.get_meta_data()["fps"])
        frames = []
        for number, rgb in enumerate(reader):
            if number >= start_frame and (number - start_frame) % step == 0:
                frames.append(Image.fromarray(rgb))
            if number >= end_frame:
                break
    return frames
