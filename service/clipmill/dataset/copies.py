"""Among clips whose hashes are near, tell the copies from the other takes of a scene, by their frames."""

import asyncio
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from clipmill.clip import Span
from clipmill.concurrency import gather
from clipmill.dataset.cutting import Cutter, NotCut, spooling
from clipmill.schema.result import Result
from clipmill.video.cut import Encoding, Likeness, WrongShape, hash_of, likeness, same_footage
from clipmill.video.image.perceptual_hash import distance

# Thousands of takes from one camera are one group, so a clip is compared in full only with those nearest to it.
_NEAREST = 8
_POOLED = 4  # pixels each way, to find those


class Verdict(NamedTuple):
    kept: str | None = None  # the job that the clip is a copy of
    distance: int | None = None
    final: bool = True  # False if a clip that it may be a copy of could not be read


@dataclass
class _Kept:
    result: Result
    likeness: Callable[[], bytes]
    fault: NotCut | None = None
    tried: bool = False


async def find_copies(
    groups: Iterator[list[Result]], cutter: Cutter, encoding: Encoding, advance: Callable[[], object]
) -> dict[str, Verdict]:
    """By job id. Each group begins with its best clip. A copy gives way only to a better clip that can be cut."""
    verdicts: dict[str, Verdict] = {}
    trial = replace(encoding, preset="ultrafast")

    async def look_at(result: Result) -> Likeness | NotCut:
        return await cutter.run(result, partial(likeness, Span(result.start_frame, result.end_frame)))

    async def original(seen: Likeness, candidates: list[_Kept]) -> _Kept | None:
        for kept in candidates:
            if same_footage(seen, pickle.loads(kept.likeness())):
                if not kept.tried:
                    cut = await cutter.cut(kept.result, trial)
                    kept.tried, kept.fault = True, cut if isinstance(cut, NotCut) else None
                if not kept.fault:
                    return kept
        return None

    async def judge(group: list[Result]) -> None:
        stay: list[_Kept] = []
        outlines, final = np.empty((0, 0), np.int16), True
        with spooling() as spool:
            for some in (group[start : start + cutter.at_once] for start in range(0, len(group), cutter.at_once)):
                for result, seen in zip(some, await gather(map(look_at, some)), strict=True):
                    advance()
                    if isinstance(seen, NotCut):
                        verdicts[result.job_id] = Verdict(final=(final := False))
                        continue
                    outline = _outline(seen)
                    outlines = outlines if stay else np.empty((len(group), len(outline)), np.int16)
                    nearest = await asyncio.to_thread(_nearest, outline, outlines[: len(stay)])
                    if kept := await original(seen, candidates := [stay[at] for at in nearest]):
                        bits = distance(str(hash_of(result)), str(hash_of(kept.result)))
                        verdicts[result.job_id] = Verdict(kept.result.job_id, bits, final)
                        continue
                    final &= all(not each.fault or each.fault.code == WrongShape.code for each in candidates)
                    verdicts[result.job_id], outlines[len(stay)] = Verdict(final=final), outline
                    stay.append(_Kept(result, spool(pickle.dumps(seen))))

    async def take_groups() -> None:
        for group in groups:
            await judge(group)

    await gather(take_groups() for _ in range(cutter.at_once // 2))
    return verdicts


def _outline(seen: Likeness) -> np.ndarray:
    moments, side = seen.frames.shape[:2]
    cells = seen.frames.reshape(moments, side // _POOLED, _POOLED, side // _POOLED, -1)
    return np.asarray(cells.mean(axis=(2, 4)), np.int16).ravel()


def _nearest(outline: np.ndarray, others: np.ndarray) -> list[int]:
    """In the order of their merit."""
    return sorted(np.abs(others - outline).max(axis=1).argsort(kind="stable")[:_NEAREST].tolist())
