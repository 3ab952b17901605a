"""Count every outcome and keep a sample, in one pass and bounded memory."""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from clipmill.messages import Outcome, Result
from clipmill.quality.report.facets import Facet, Kind, facets_of

EXAMPLES = 5
# A user's own schema may put free text where a category would stand.
MOST_VALUES = 100
OTHERS = "(all others)"


@dataclass(frozen=True)
class Pick:
    outcome: Outcome
    facets: list[Facet]
    drawn: bool
    """False for one that is here only as an example of something rare."""


@dataclass(frozen=True)
class Survey:
    results: int
    failures: int
    counts: Counter[Facet]
    picks: list[Pick]
    """In the order of reading."""


_Entry = tuple[int, int, Outcome, list[Facet]]


def survey(outcomes: Iterable[Outcome], size: int) -> Survey:
    """Draws `size` outcomes, and adds examples of each facet that the draw all but misses.

    The draw goes by a hash of the job id, so reports on two runs of the same jobs show the same clips.
    """
    counts, results, total = Counter[Facet](), 0, 0
    values = Counter[tuple[Kind, str]]()
    drawn: list[_Entry] = []
    examples = defaultdict[Facet, list[_Entry]](list)

    def bounded(facet: Facet) -> Facet:
        if facet not in counts:
            if values[facet.kind, facet.task] >= MOST_VALUES:
                return facet._replace(value=OTHERS)
            values[facet.kind, facet.task] += 1
        return facet

    for total, outcome in enumerate(outcomes, 1):
        facets = list(dict.fromkeys(map(bounded, facets_of(outcome))))
        counts.update(facets)
        results += isinstance(outcome, Result)
        entry = (_lot(outcome.job_id), total, outcome, facets)
        _keep(drawn, entry, size)
        for facet in facets:
            _keep(examples[facet], entry, min(EXAMPLES, size))
    picks = {
        position: Pick(outcome, facets, heap is drawn)
        for heap in (*examples.values(), drawn)
        for _, position, outcome, facets in heap
    }
    return Survey(results, total - results, counts, [picks[position] for position in sorted(picks)])


def _lot(job_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(job_id.encode(errors="backslashreplace"), digest_size=8).digest())


def _keep(heap: list[_Entry], entry: _Entry, size: int) -> None:
    (heapq.heappush if len(heap) < size else heapq.heappushpop)(heap, entry)
