"""Leave details out of a long clip's result until it fits its topic. The clip's own answers are never cut."""

import json
from collections import Counter
from collections.abc import Iterator

from clipmill.clip import Flag
from clipmill.schema.result import Details, Result

_FRAMES_A_WINDOW = 2
_DOUBTFUL = 0.5


def abridgements(result: Result) -> Iterator[Result]:
    """The result, and then ever smaller forms of it. Each is valid until the next is taken."""
    yield result
    if not result.details.windows:
        return
    result = result.model_copy(deep=True)
    details, omitted = result.details, Counter[str]()
    details.flags = sorted({*details.flags, Flag.ABRIDGED})
    steps = {
        "frames": _thin_frames(details),
        "claims": _drop_claims(details, down_to=_DOUBTFUL),
        "window_answers": _drop_window_answers(details),
    }
    for what, step in (*steps.items(), ("claims", _drop_claims(details, down_to=0))):
        for count in filter(None, step):
            omitted[what] += count
            details.omitted = dict(omitted)
            yield result


def _thin_frames(details: Details) -> Iterator[int]:
    """`clipmill inspect` gives the whole list again."""
    frames, before = details.frames, len(details.frames.indices)
    step = max(1, before // (_FRAMES_A_WINDOW * len(details.windows)))
    frames.indices, frames.seconds = frames.indices[::step], frames.seconds[::step]
    yield before - len(frames.indices)


def _drop_claims(details: Details, down_to: float) -> Iterator[int]:
    """The best supported go first, a fifth at a time. A task's weakest claim, which filters test, always stays."""
    while True:
        dropped = 0
        for task, claims in details.claims.items():
            ranked = sorted(range(len(claims)), key=lambda at: claims[at].support)
            kept = ranked[: max(1, len(claims) * 4 // 5, sum(claim.support < down_to for claim in claims))]
            details.claims[task] = [claims[at] for at in sorted(kept)]
            dropped += len(claims) - len(kept)
        if not dropped:
            return
        yield dropped


def _drop_window_answers(details: Details) -> Iterator[int]:
    """Those of the task that takes most room go first."""
    sizes = Counter[str]()
    for window in details.windows:
        sizes.update({task: len(json.dumps(answer)) for task, answer in window.answers.items()})
    for task, _ in sizes.most_common():
        yield len([window.answers.pop(task) for window in details.windows if task in window.answers])
