"""Find where a sound has speech, with Silero VAD."""

import os
import threading
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clipmill.clip import SOUND_RATE

_STEP_SAMPLES = 512
# The onset of a note can pass for speech for a moment, but a word as short as "no" leaves the detector no doubt.
_MOMENT_SECONDS, _SURE = 1.5, 0.95
# A detector that has heard nothing yet is even sure of such an onset, so it first hears the opening once.
_WARM_UP_STEPS = 64
_LOADING = threading.Lock()


@cache
def _silero() -> tuple[Any, Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import torch

    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # that import leaves torch one thread, and the models in this process need theirs
    return silero_vad.get_speech_timestamps_from_probs, silero_vad.load_silero_vad(sequence=True)


def voiced(samples: NDArray[np.float32], longest: float) -> list[tuple[float, float]]:
    """The start and end of each run of speech, in seconds. A longer run is cut at its longest pause. Blocks."""
    with _LOADING:  # or a second thread would save, and then restore, the one thread that the import leaves torch
        detect, model = _silero()
    opening = np.resize(samples, _WARM_UP_STEPS * _STEP_SAMPLES)
    probabilities = model.audio_forward(np.concatenate([opening, samples]), SOUND_RATE)[_WARM_UP_STEPS:]
    runs = detect(probabilities, SOUND_RATE, max_speech_duration_s=longest, audio_length_samples=len(samples))
    return [
        (start / SOUND_RATE, end / SOUND_RATE)
        for start, end in ((run["start"], run["end"]) for run in runs)
        if end - start > _MOMENT_SECONDS * SOUND_RATE
        or probabilities[start // _STEP_SAMPLES : end // _STEP_SAMPLES].max() > _SURE
    ]
