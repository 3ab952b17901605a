"""Count every outcome and keep a sample, in one pass and bounded memory."""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from clipmill.quality.report.facets import Facet, Kind, facets_of, support_of
from clipmill.quality.report.histogram import Histogram, measurements_of
from clipmill.recipes.skip import NUMBERS
from clipmill.schema.failure import Outcome
from clipmill.schema.result import Result

EXAMPLES = 5
WEAKEST = 25
_IN_A_REGION = 2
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
    """Those with answers."""
    skipped: int
    failures: int
    counts: Counter[Facet]
    histograms: dict[str, Histogram]
    picks: list[Pick]
    """In the order of reading."""


_Entry = tuple[float, int, Outcome, list[Facet]]


def survey(outcomes: Iterable[Outcome], size: int) -> Survey:
    """Draws `size` outcomes, and adds the weakest, and examples of each facet and each region of a histogram.

    The draw goes by a hash of the job id, so reports on two runs of the same jobs show the same clips.
    """
    counts, results, total = Counter[Facet](), 0, 0
    histograms = {name: Histogram(name) for name in NUMBERS}
    values = Counter[tuple[Kind, str]]()
    drawn: list[_Entry] = []
    weakest: list[_Entry] = []
    examples = defaultdict[Facet | tuple[str, int], list[_Entry]](list)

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
        for name, value in measurements_of(outcome).items():
            _keep(examples[name, histograms[name].add(value)], entry, min(_IN_A_REGION, size))
        if (support := support_of(outcome)) is not None:
            _keep(weakest, (-support, total, outcome, facets), min(WEAKEST, size))
    picks = {
        position: Pick(outcome, facets, heap is drawn)
        for heap in (*examples.values(), weakest, drawn)
        for _, position, outcome, facets in heap
    }
    skipped = sum(count for facet, count in counts.items() if facet.kind is Kind.SKIPPED)
    measured = {name: histogram for name, histogram in histograms.items() if histogram.total}
    return Survey(results - skipped, skipped, total - results, counts, measured, [picks[n] for n in sorted(picks)])


def _lot(job_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(job_id.encode(errors="backslashreplace"), digest_size=8).digest())


def _keep(heap: list[_Entry], entry: _Entry, size: int) -> None:
    (heapq.heappush if len(heap) < size else heapq.heappushpop)(heap, entry)
