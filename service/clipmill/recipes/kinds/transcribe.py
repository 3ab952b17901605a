"""A task whose answer is the clip's speech, as timed sentences."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from clipmill.clip import Answer, Flag, Generation, Request, Role, Utterance
from clipmill.concurrency import gather
from clipmill.recipes.checks import Accepted
from clipmill.recipes.claims import sentences
from clipmill.recipes.kinds.kind import Kind, Run
from clipmill.recipes.language import language_code
from clipmill.recipes.taxonomy import Text
from clipmill.schema.timed import TIMED_TEXTS, TimedText, timed_text
from clipmill.settings.section import Section

# Whisper's own test for a text that repeats itself, and its cure: to sample.
_MOST_COMPRESSION = 2.4
_TEMPERATURES = (0, 0.4, 0.8)
# Faster than anyone speaks in any script, so that a loop ends soon.
_TOKENS_A_SECOND = 30
_SECONDS_TO_TELL_A_LANGUAGE = 3
_SNAP_SECONDS = 1.0
_SHORTEST_SECONDS = 0.2
_UNSPACED = re.compile(r"[\u3000-\u9fff\uff00-\uffef]")  # Chinese and Japanese
_NOT_WORDS = re.compile(r"\[[^\]]*\]|[♪♫]")


class TranscribeOptions(Section):
    language: Text | None = None
    """The language that is spoken, such as `German` or `de`; by default the task's. If unset, the model tells it."""


@dataclass(frozen=True)
class Transcribe(Kind):
    transcribe: TranscribeOptions

    role = Role.TRANSCRIBE
    asks = summarises = sees_video = False
    timed = True

    def __post_init__(self) -> None:
        if (named := self.transcribe.language or self.language) and not self._code:
            raise ValueError(f"no language is called {named!r}; give its English name, or a code such as `de`")

    @cached_property
    def _code(self) -> str | None:
        named = self.transcribe.language or self.language
        return named and _code_of(named)

    @property
    def answer_schema(self) -> dict[str, Any]:
        return TIMED_TEXTS

    async def answer(self, run: Run) -> Accepted:
        """A few words do not tell their language, so they take that of the longest utterance around them."""
        said, flags = list[TimedText](), set[str]()
        async for utterances in run.utterances():
            longest, *others = sorted(utterances, key=lambda each: -each.seconds)
            first = await self._hear(run, longest, self._code)
            around = self._code or (first.language and _code_of(first.language))
            rest = await gather(
                self._hear(run, each, around if each.seconds < _SECONDS_TO_TELL_A_LANGUAGE else self._code)
                for each in others
            )
            for utterance, answer in zip([longest, *others], [first, *rest], strict=True):
                said += timed_sentences(answer, utterance)
                flags.update([Flag.REPETITIVE_ANSWER] if _loops(answer) else [])
        return Accepted(sorted(said, key=lambda sentence: sentence["start_seconds"]), tuple(flags))

    async def _hear(self, run: Run, utterance: Utterance, language: str | None) -> Answer:
        """People do repeat themselves, so if every try does, the shortest stands."""
        tries, most = [], round(_TOKENS_A_SECOND * (utterance.seconds + 1))
        for temperature in _TEMPERATURES:
            request = Request(
                "", None, Generation(most, temperature=temperature), sound=utterance.samples, language=language
            )
            tries.append(await run.generate(request))
            if not _loops(tries[-1]):
                return tries[-1]
        return min(tries, key=lambda answer: len(answer.text))


def _code_of(language: str) -> str | None:
    """OpenAI answers with a name, and others with a code."""
    return language if re.fullmatch("[a-z]{2}|yue|haw", language) else language_code(language)


def _loops(answer: Answer) -> bool:
    text = answer.text.encode(errors="replace")
    return answer.finish_reason == "length" or len(text) > _MOST_COMPRESSION * len(zlib.compress(text))


def timed_sentences(answer: Answer, utterance: Utterance) -> list[TimedText]:
    """The model's times are rough and its segments are not sentences. So each break goes to the nearest pause."""
    import numpy as np

    first, last = utterance.voiced[0][0], utterance.voiced[-1][1]
    text, places, times = "", [], []
    for segment in answer.segments or [timed_text(first, last, answer.text)]:
        places.append(len(text))
        text += _NOT_WORDS.sub("", segment["text"].encode(errors="replace").decode())
        places.append(len(text))
        times += [segment["start_seconds"], segment["end_seconds"]]
        text += "" if _UNSPACED.match(text[-1:]) else " "
    clock = np.maximum.accumulate(np.clip(times, first, last))
    found, at = sentences(text), 0
    starts, ends = [first], []
    for sentence, following in pairwise(found):
        at = text.index(sentence, at) + len(sentence)
        guess = float(np.interp([at, text.index(following, at)], places, clock).mean())
        to_come = len(found) - len(starts)
        least = min(_SHORTEST_SECONDS, (last - starts[-1]) / (to_come + 1))
        guess = min(max(guess, starts[-1] + least), last - to_come * least)
        end, start = _pause_near(guess, [run for run in utterance.voiced if run[1] > starts[-1]])
        ends.append(end)
        starts.append(start)
    return [
        timed_text(utterance.start + start, utterance.start + end, " ".join(sentence.split()))
        for start, end, sentence in zip(starts, [*ends, last], found, strict=bool(found))
    ]


def _pause_near(time: float, voiced: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Its start and end. A long pause is likelier to end a sentence than a short one that is a little nearer."""
    pauses = [(before[1], after[0]) for before, after in pairwise(voiced)]
    near = [pause for pause in pauses if pause[0] - _SNAP_SECONDS < time < pause[1] + _SNAP_SECONDS]
    return min(near, key=lambda pause: abs(sum(pause) / 2 - time) - (pause[1] - pause[0]), default=(time, time))
