"""Cut a clip's sound into utterances, a few minutes at a time, so that a speech model hears nothing but speech."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from itertools import pairwise

import numpy as np

from clipmill.clip import SOUND_RATE, Sound, Utterance
from clipmill.engines.voice_activity import voiced

ReadSound = Callable[[float, float], Awaitable[Sound]]
"""Takes a start and a length, in the clip's seconds."""

_READ_SECONDS = 300
_LONGEST_SECONDS = 28  # Whisper hears 30
_PAUSE_SECONDS = 1.0
_MARGIN_SECONDS = 1.0  # Whisper mishears more words without some sound around them

_Run = tuple[float, float]


async def utterances(read: ReadSound) -> AsyncIterator[list[Utterance]]:
    """No list is empty."""
    start, more = 0.0, True
    while more:
        sound = await read(start, _READ_SECONDS)
        groups = (
            _grouped(await asyncio.to_thread(voiced, sound.samples, _LONGEST_SECONDS)) if sound.samples.size else []
        )
        # A run that the detector had to cut touches the next, and its last word must not be heard twice.
        edges = [0, *((a[-1][1] + b[0][0]) / 2 for a, b in pairwise(groups)), _READ_SECONDS]
        heard = _READ_SECONDS - _PAUSE_SECONDS
        if (more := sound.more) and groups and groups[-1][-1][1] > heard:  # it may go on, so the next read has it whole
            heard = max(edges[-2], groups.pop()[0][0] - _PAUSE_SECONDS)
        if groups:
            yield [_cut(sound, start, runs, *edges[at : at + 2]) for at, runs in enumerate(groups)]
        start += heard


async def canary_utterances(read: ReadSound) -> AsyncIterator[list[Utterance]]:
    """The canary is silent, yet it must fail where the detector, the model or the language fails all speech."""
    await read(0, _READ_SECONDS)
    silence = np.zeros(SOUND_RATE // 2, np.float32)
    await asyncio.to_thread(voiced, silence, _LONGEST_SECONDS)
    yield [Utterance(0, silence, ((0, 0.5),))]


def _grouped(runs: Sequence[_Run]) -> list[list[_Run]]:
    """Runs with short pauses between them. Too long a group is cut at the longest pause of its second half."""
    groups: list[list[_Run]] = []
    for run in runs:
        if not groups or run[0] - groups[-1][-1][1] > _PAUSE_SECONDS:
            groups.append([])
        groups[-1].append(run)
        while run[1] - (group := groups[-1])[0][0] > _LONGEST_SECONDS and len(group) > 1:
            at = max(range(max(1, len(group) // 2), len(group)), key=lambda at: group[at][0] - group[at - 1][1])
            groups[-1:] = [group[:at], group[at:]]
    return groups


def _cut(sound: Sound, start: float, runs: Sequence[_Run], earliest: float, latest: float) -> Utterance:
    begin, end = max(earliest, runs[0][0] - _MARGIN_SECONDS), min(latest, runs[-1][1] + _MARGIN_SECONDS)
    samples = sound.samples[round(begin * SOUND_RATE) : round(end * SOUND_RATE)]
    return Utterance(start + begin, samples, tuple((first - begin, last - begin) for first, last in runs))
