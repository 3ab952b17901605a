"""Videos with synthesised speech at known times, and the small real models."""

import subprocess

import numpy as np

WHISPER = {"kind": "transformers", "model": "openai/whisper-tiny"}
SIGLIP = {"kind": "transformers", "model": "google/siglip2-base-patch16-224"}
RATE = 16000


def _ffmpeg(*arguments, given=None):
    return subprocess.run(
        ["ffmpeg", "-v", "error", "-y", *arguments], input=given, capture_output=True, check=True
    ).stdout


def generated(source):
    """The samples of one of FFmpeg's sources of sound."""
    return np.frombuffer(_ffmpeg("-f", "lavfi", "-i", source, "-ar", str(RATE), "-ac", "1", "-f", "f32le", "-"), "<f4")


def spoken(text, voice="slt"):
    """Without the silence before and after it. The text holds no quotation mark or colon."""
    samples = generated(f"flite=text='{text}':voice={voice}")
    loud = np.flatnonzero(np.abs(samples) > 0.02)
    return samples[loud[0] : loud[-1]]


def sound_of(seconds, pieces):
    """`pieces` maps a start, in seconds, to a text or to samples."""
    sound = np.zeros(round(seconds * RATE), np.float32)
    for start, piece in pieces.items():
        samples = spoken(piece) if isinstance(piece, str) else piece
        sound[round(start * RATE) :][: len(samples)] += samples
    return sound


def write_speech(path, seconds, pieces, picture="testsrc2=size=128x96:rate=5"):
    """A video with this sound, or for None with no sound track. `picture` is one of FFmpeg's sources."""
    inputs = ["-f", "lavfi", "-i", picture, "-f", "f32le", "-ar", str(RATE), "-i", "-", "-t", str(seconds)]
    options = ["-preset", "ultrafast", "-pix_fmt", "yuv420p", "-g", "25", *(["-an"] if pieces is None else [])]
    _ffmpeg(*inputs, *options, path, given=sound_of(seconds, pieces or {}).tobytes())
    return path
