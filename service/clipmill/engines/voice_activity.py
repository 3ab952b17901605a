"""Find where a sound has speech, with Silero VAD."""

import os
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clipmill.clip import SOUND_RATE


@cache
def _silero() -> tuple[Any, Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import torch

    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # that import leaves torch one thread, and the models in this process need theirs
    return silero_vad.get_speech_timestamps_sequence, silero_vad.load_silero_vad(sequence=True)


def voiced(samples: NDArray[np.float32], longest: float) -> list[tuple[float, float]]:
    """The start and end of each run of speech, in seconds. A longer run is cut at its longest pause. Blocks."""
    detect, model = _silero()
    runs = detect(samples, model, sampling_rate=SOUND_RATE, max_speech_duration_s=longest)
    return [(run["start"] / SOUND_RATE, run["end"] / SOUND_RATE) for run in runs]
