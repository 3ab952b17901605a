"""Results with the details that labelling gives, and a plain reading of the clips that are cut."""

import io

import av
import numpy as np

from clipmill.clip import Span
from clipmill.schema.result import Result
from tests.support.decoding import sample
from tests.support.videos import Take, number_of, numbered_frame


def patterned(seed):
    """Numbered frames whose lower half is this video's own."""

    def paint(number, width, height):
        rgb = numbered_frame(number, width, height)
        blocks = np.random.default_rng([seed, number // 3]).integers(40, 255, (4, 8, 1))
        rgb[height // 2 :] = blocks.repeat(height // 8, axis=0).repeat(width // 8, axis=1)
        return rgb

    return paint


def labelled(path, start=None, end=None, *, job_id=None, url=None, planner=None, details=None, **fields):
    clip = sample(path, Span(start, end), planner or Take(4, 64, 64))
    seen = {"frames": clip.frames, "video": clip.video, "measurements": clip.measurements}
    made = {"model": {"name": "tiny", "revision": None}, "recipe": {"name": "default", "hash": "0123456789abcdef"}}
    return Result(
        job_id=job_id or f"{path.stem}-{clip.start_frame}",
        url=url or str(path),
        start_frame=clip.start_frame,
        end_frame=clip.end_frame,
        details=seen | made | (details or {}),
        **{"caption": f"Frames from {clip.start_frame} of {path.stem}."} | fields,
    )


class Played:
    """An MP4 file as a loader sees it, which follows the colour tags and no others."""

    def __init__(self, data):
        with av.open(io.BytesIO(data)) as file:
            stream = file.streams.video[0]
            frames = list(file.decode(stream))
            self.seconds = float(stream.duration * stream.time_base)
            self.has_sound = bool(file.streams.audio)
        self.pixels = np.stack([frame.to_ndarray(format="rgb24") for frame in frames])
        self.times = [frame.time for frame in frames]
        self.rotation = frames[0].rotation
        self.size = frames[0].width, frames[0].height

    @property
    def numbers(self):
        return [number_of(rgb) for rgb in self.pixels]
