"""A task whose answer is the clip's embedding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field

from clipmill.clip import Request, Role
from clipmill.errors import Code, JobError, Stage
from clipmill.recipes.checks import Accepted
from clipmill.recipes.kinds.kind import Kind, Part, Run
from clipmill.recipes.taxonomy import Text
from clipmill.settings.section import Section

# It moves a similarity by about 0.00003, and a vector of 768 numbers takes 6 kB.
_DECIMALS = 4
# What CLIP and SigLIP multiply a similarity by, roughly, to get a logit.
_LOGIT_SCALE = 100
_Texts = Text | Annotated[list[Text], Field(min_length=1)]


class TextPair(Section):
    like: _Texts
    """A text, or several whose vectors are averaged. The score is the probability that it fits the clip better."""
    unlike: _Texts
    """The other side of the pair."""


class EmbedOptions(Section):
    frames: int = Field(default=4, ge=1, le=64)
    """How many of the sampled frames to average, evenly spread. A long clip gives as many for each window."""
    pairs: dict[Annotated[str, Field(pattern=r"^\w{1,64}$")], TextPair] = Field(default_factory=dict)
    """Pairs of texts, by name. Each is scored in `details.scores.TASK.NAME`."""


def unit_mean(vectors: Sequence[Sequence[float]], weights: Sequence[float] | None = None) -> list[float]:
    """The direction of their mean, whatever their lengths. Raises JobError."""
    shares = [weight / _length(each) for each, weight in zip(vectors, weights or [1] * len(vectors), strict=True)]
    total = [_dot(shares, numbers) for numbers in zip(*vectors, strict=True)]
    length = _length(total)
    return [number / length for number in total]


def _length(vector: Sequence[float]) -> float:
    if not 0 < (length := math.hypot(*vector)) < math.inf:
        raise JobError(Code.ANSWER_INVALID, Stage.CHECK, f"the model gave a vector whose length is {length}")
    return length


def _dot(one: Sequence[float], other: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(one, other, strict=True))


@dataclass(frozen=True)
class Embed(Kind):
    embed: EmbedOptions

    role = Role.EMBED
    asks = summarises = False
    sees_video = True

    @property
    def answer_schema(self) -> dict[str, Any]:
        return {"type": "array", "items": {"type": "number"}}

    @property
    def score_names(self) -> Sequence[str]:
        return [*self.embed.pairs]

    async def answer(self, run: Run) -> Accepted:
        """It takes the middles of equal parts, since a clip's first and last frames are often a fade or a title."""
        assert run.clip is not None
        clip, count = run.clip, self.embed.frames
        chosen = sorted({int((part + 0.5) / count * len(clip.indices)) for part in range(count)})
        frames = replace(
            clip,
            pixels=clip.pixels[chosen],
            indices=tuple(clip.indices[at] for at in chosen),
            seconds=tuple(clip.seconds[at] for at in chosen),
            key=f"{clip.key}/{count}",
        )
        return await self._scored(run, unit_mean((await run.generate(Request("", frames))).vectors))

    async def join(self, run: Run, parts: Sequence[Part], *, complete: bool) -> Accepted | None:
        vectors, seconds = [part.answer.value for part in parts], [part.end - part.start for part in parts]
        return await self._scored(run, unit_mean(vectors, seconds)) if complete else None

    async def _scored(self, run: Run, vector: list[float]) -> Accepted:
        async def similarity(side: str | list[str]) -> float:
            texts = [side] if isinstance(side, str) else side
            return _dot(vector, await run.text_vector(*texts))

        scores = {}
        for name, pair in self.embed.pairs.items():
            logit = _LOGIT_SCALE * (await similarity(pair.like) - await similarity(pair.unlike))
            scores[name] = float(f"{1 / (1 + math.exp(-logit)):.4g}")
        return Accepted([round(number, _DECIMALS) for number in vector], scores=scores)
