"""What `--distinct` would do at each of several thresholds, with the groups that are nearest to each."""

from typing import NamedTuple

import numpy as np

from clipmill.errors import ConfigError
from clipmill.labels.neighbours import group
from clipmill.labels.reading import Labels
from clipmill.labels.similar import best_first
from clipmill.labels.sources import outcome_of
from clipmill.labels.vectors import Floats, Integers, Vectors
from clipmill.schema.result import Frames, Result

THRESHOLDS = (0.99, 0.97, 0.95, 0.9, 0.85, 0.8)
WHOLE_ROWS = 4000
_GROUPS, _SHOWN = 3, 4
_SEEDS, _AROUND_A_SEED = 400, 8


class Member(NamedTuple):
    result: Result
    similarity: float | None
    """To the group's first clip, which is the one that is kept."""


class SimilarGroup(NamedTuple):
    size: int
    shown: list[Member]


class Threshold(NamedTuple):
    least: float
    kept: int | None
    """None in a large set, of which only a sample's neighbourhoods are grouped."""
    share: float
    """Of the clips, those that have another at least this similar."""
    groups: list[SimilarGroup]


class SimilarClips(NamedTuple):
    clips: int = 0
    lacking: int = 0
    thresholds: tuple[Threshold, ...] = ()
    refusal: str | None = None
    """Why the vectors cannot be compared. The rest of a report does not need them."""

    def middles(self) -> list[Result]:
        """Each clip that is shown, in the page's order, cut down to its middle frame."""
        return [_middle(result) for each in self.thresholds for one in each.groups for result, _ in one.shown]


def _middle(result: Result) -> Result:
    middle = (result.start_frame + result.end_frame) // 2
    details = result.details.model_copy(update={"frames": Frames(indices=[], seconds=[], width=0, height=0)})
    return result.model_copy(update={"start_frame": middle, "end_frame": middle, "details": details})


def similar_clips(labels: Labels) -> SimilarClips | None:
    """None without two vectors. With `--distinct`, of the rows before it, since it has left no group."""
    chosen = labels.selection.distinct
    try:
        embeddings = labels.embeddings(labels.name if chosen is None else labels.filtered)
        if embeddings is None or len(vectors := best_first(embeddings)) < 2:
            return None
    except ConfigError as error:
        return SimilarClips(refusal=str(error))
    whole = len(vectors) <= WHOLE_ROWS
    seeds = vectors.spread(WHOLE_ROWS if whole else _SEEDS)
    around, nearest = _neighbourhoods(vectors, seeds)
    numbers = np.union1d(seeds, around)
    found = {least: group(vectors, least, numbers) for least in sorted({*THRESHOLDS, chosen or THRESHOLDS[0]})}
    examples = {least: _borderline(numbers, *grouping) for least, grouping in found.items()}
    results = _results(labels, embeddings.rows, vectors, examples)
    thresholds = (
        Threshold(
            least,
            len(np.unique(found[least][0])) if whole else None,
            float(np.mean(nearest >= least)),
            [SimilarGroup(size, [Member(results[n], how) for n, how in shown]) for size, shown in examples[least]],
        )
        for least in reversed(found)
    )
    return SimilarClips(len(vectors), vectors.lacking, tuple(thresholds))


def _neighbourhoods(vectors: Vectors, seeds: Integers) -> tuple[Integers, Floats]:
    """The seeds' nearest among all, and how similar the very nearest is. A sample alone would hold few pairs."""
    import faiss

    queries, heap = vectors.read(seeds), faiss.ResultHeap(len(seeds), _AROUND_A_SEED, keep_max=True)
    for numbers, block in vectors.blocks(WHOLE_ROWS):
        similarities, places = faiss.knn(queries, block, min(_AROUND_A_SEED, len(block)), faiss.METRIC_INNER_PRODUCT)
        heap.add_result(np.where(numbers[places] == seeds[:, None], np.float32(-1), similarities), numbers[places])
    heap.finalize()
    return heap.I[heap.I >= 0], heap.D[:, 0]


_Example = tuple[int, list[tuple[int, float | None]]]


def _borderline(numbers: Integers, keepers: Integers, similarities: Floats) -> list[_Example]:
    """The groups with the least similar clips, since those show whether a threshold goes too far."""
    dropped = np.flatnonzero(keepers != numbers)
    dropped = dropped[np.argsort(similarities[dropped], kind="stable")]
    examples: list[_Example] = []
    for keeper in [*dict.fromkeys(keepers[dropped].tolist())][:_GROUPS]:
        own = dropped[keepers[dropped] == keeper]
        others = [(int(numbers[at]), float(similarities[at])) for at in own[: _SHOWN - 1][::-1]]
        examples.append((len(own) + 1, [(keeper, None), *others]))
    return examples


def _results(labels: Labels, rows: str, vectors: Vectors, examples: dict[float, list[_Example]]) -> dict[int, Result]:
    wanted = {int(vectors.positions[n]): n for groups in examples.values() for _, shown in groups for n, _ in shown}
    found = labels.scratch.query(f"SELECT position, doc FROM {rows} WHERE position IN {[*wanted]}::BIGINT[]")
    return {wanted[position]: one for position, doc in found if isinstance(one := outcome_of(doc), Result)}
