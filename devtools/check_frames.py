"""Hold clipmill's frames against the ffmpeg command line: `python -m devtools.check_frames FILE...`.

Each file is sampled whole and in inner ranges. A frame must be nearest to ffmpeg's frame of the same number, and
have its time. Colour is compared too, except where clipmill means to differ: HDR, interlacing and untagged HD.
"""

import asyncio
import json
import random
import subprocess
import sys
from dataclasses import dataclass

import numpy as np

from clipmill.clip import FramePlan, Span
from clipmill.errors import JobError
from clipmill.settings.sources import DecodeSettings, SourceSettings
from clipmill.video import DecoderPool

_SIDE = 96
_MOST_LEVELS = 4
_MOST_SECONDS = 0.002


@dataclass(frozen=True)
class Thumbnails:
    def __call__(self, shape):
        return FramePlan(12, _SIDE, _SIDE)


def _reference(path):
    """Every frame as ffmpeg shows it, ffprobe's times, and whether the colours should match."""
    probe = ["ffprobe", "-v", "quiet", "-select_streams", "V:0", "-of", "json", "-show_frames", "-show_streams", path]
    found = json.loads(subprocess.run(probe, capture_output=True, check=True).stdout)
    stream, frames = found["streams"][0], found["frames"]
    untagged_hd = "color_space" not in stream and (stream["width"] >= 1280 or stream["height"] > 576)
    scale = f"scale={_SIDE}:{_SIDE}:flags=area" + (":in_color_matrix=bt709" if untagged_hd else "")
    decode = ["ffmpeg", "-v", "quiet", "-i", path, "-map", "0:V:0", "-vsync", "passthrough", "-vf", scale]
    raw = subprocess.run([*decode, "-pix_fmt", "rgb24", "-f", "rawvideo", "-"], capture_output=True).stdout
    hdr = stream.get("color_transfer") in ("smpte2084", "arib-std-b67")
    times = [float(frame.get("best_effort_timestamp_time", "nan")) for frame in frames]
    return np.frombuffer(raw, np.uint8).reshape(-1, _SIDE, _SIDE, 3).astype(np.float32), times, not hdr


def _standard(frames):
    grey = frames.mean(axis=-1)
    return (grey - grey.mean(axis=(-1, -2), keepdims=True)) / (grey.std(axis=(-1, -2), keepdims=True) + 1)


async def _faults(pool, path):
    from devtools.check_frames import Thumbnails  # a decoder process cannot import __main__

    whole = await pool.decode(path, Span(), Thumbnails())
    frames, times, same_colours = _reference(path)
    if whole.end_frame + 1 != len(frames):
        return [f"{whole.end_frame + 1} frames, but ffmpeg has {len(frames)}"]
    chance, faults = random.Random(0), []
    spans = [Span(*sorted(chance.choices(range(len(frames)), k=2))) for _ in range(6)]
    standard = _standard(frames)
    for clip in [whole, *[await pool.decode(path, span, Thumbnails()) for span in spans]]:
        for number, seconds, rgb in zip(clip.indices, clip.seconds, clip.pixels, strict=True):
            distances = np.abs(standard - _standard(rgb.astype(np.float32))).mean(axis=(1, 2))
            if distances[number] > distances.min() * 1.1 + 0.002:
                faults.append(f"frame {number} looks like frame {distances.argmin()}")
            if same_colours and (levels := np.abs(frames[number] - rgb).mean()) > _MOST_LEVELS:
                faults.append(f"frame {number} is {levels:.1f} levels off")
            if abs(seconds - (expected := times[number] - times[clip.start_frame])) > _MOST_SECONDS:
                faults.append(f"frame {number} is at {seconds:.3f} s, not {expected:.3f} s")
    return faults


async def _main(paths):
    wrong = 0
    async with DecoderPool(SourceSettings(), DecodeSettings(processes=1), read_anything=True) as pool:
        for path in paths:
            try:
                faults = await _faults(pool, path)
            except JobError as error:
                print(f"{path}: refused, {error.code}: {error}")
                continue
            wrong += bool(faults)
            print(f"{path}: {'; '.join(faults[:3]) or 'same'}", flush=True)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(asyncio.run(_main(sys.argv[1:])))
