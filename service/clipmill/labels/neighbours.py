"""Find which vectors are near each other, with FAISS, in far fewer steps than there are pairs."""

import math

import numpy as np

from clipmill.labels.vectors import Floats, Integers, Vectors
from clipmill.progress import meter

EXACT_ROWS = 20_000
_BLOCK = 512
_ROUNDING = 2e-6  # by which float32 may put a vector's similarity to itself under 1
_REDUCED_WIDTH = 128
_PROBED_LISTS = 16
_TRAINED_A_LIST = 40  # FAISS warns of fewer than 39
_CANDIDATES = 8
_QUANTISING = 0.005  # by which float16 may overstate a distance


class NeighbourIndex:
    """Of up to `count` vectors, finds those at least `least` similar. It may miss one, but a similarity is exact.

    Up to EXACT_ROWS it compares all. Beyond, it holds 128 principal components of each vector in inverted lists. A
    projection never lengthens a distance, so the index only proposes, and the whole vectors decide. Product
    quantisation scans faster, but misses copies among the takes of one camera.
    """

    def __init__(self, vectors: Vectors, count: int, least: float) -> None:
        import faiss

        self._vectors, self._least, self._reduce = vectors, least, None
        self._radius = math.sqrt(2 - 2 * least) + _QUANTISING
        if count <= EXACT_ROWS:
            self._index = faiss.index_factory(vectors.width, "IDMap,Flat")
            return
        self._reduce = faiss.PCAMatrix(vectors.width, width := min(vectors.width, _REDUCED_WIDTH))
        self._reduce.train(vectors.read(vectors.spread(EXACT_ROWS)))
        centroids = self._centroids(width, min(2 * math.isqrt(count), count // _TRAINED_A_LIST))
        self._index = faiss.index_factory(width, f"IVF{len(centroids)},SQfp16")
        lists = faiss.extract_index_ivf(self._index)
        lists.quantizer.add(centroids)
        lists.nprobe = _PROBED_LISTS
        self._index.train(centroids)

    def _centroids(self, width: int, count: int) -> Floats:
        """k-means puts many inside one large group of copies, whose members would then miss each other's lists."""
        import faiss

        sample = self._vectors.blocks(_BLOCK, self._vectors.spread(count * _TRAINED_A_LIST))
        means = faiss.Kmeans(width, count, niter=10)
        means.train(np.concatenate([self._reduced(block) for _, block in sample]))
        apart, centroids = max(self._radius / 5, _QUANTISING), np.asarray(means.centroids, np.float32)
        starts, _, near = means.index.range_search(centroids, apart**2)
        first: Integers = np.unique(np.minimum.reduceat(near, starts[:-1].astype(np.int64)))
        return centroids.take(first, axis=0)

    def _reduced(self, block: Floats) -> Floats:
        return block if self._reduce is None else self._reduce.apply(block)

    def add(self, numbers: Integers, block: Floats) -> None:
        self._index.add_with_ids(self._reduced(block), numbers)

    def search(self, block: Floats, count: int) -> tuple[Integers, Floats]:
        """For each vector, the numbers of its nearest and their similarities, nearest first. -1 fills both up."""
        squares, numbers = self._index.search(self._reduced(block), count)
        proposed = (numbers >= 0) & (squares <= self._radius**2)
        similarities = np.full(numbers.shape, -1, np.float32)
        for place in range(count):
            rows = np.flatnonzero(proposed[:, place])
            similarities[rows, place] = np.einsum("ij,ij->i", block[rows], self._vectors.read(numbers[rows, place]))
        far = ~proposed | (similarities < self._least - _ROUNDING)
        numbers[far], similarities[far] = -1, -1
        order = np.argsort(-similarities, axis=1, kind="stable")
        return np.take_along_axis(numbers, order, 1), np.take_along_axis(similarities, order, 1)


def near_pairs(vectors: Vectors, count: int, least: float) -> tuple[Integers, Integers, Floats]:
    """Each row with its `count` nearest that are at least this similar: the lower position, the higher, and how so."""
    index = NeighbourIndex(vectors, len(vectors), least)
    for numbers, block in vectors.blocks(_BLOCK):
        index.add(numbers, block)
    keys, similarities = [], []
    with meter("finding neighbours", len(vectors)) as progress:
        for numbers, block in vectors.blocks(_BLOCK):
            others, similarity = index.search(block, count + 1)
            found = (others >= 0) & (others != numbers[:, None])
            found &= found.cumsum(axis=1) <= count
            pairs = np.sort([numbers[found.nonzero()[0]], others[found]], axis=0)
            keys.append(pairs[0] * len(vectors) + pairs[1])
            similarities.append(similarity[found])
            progress.update(len(numbers))
    unique, first = np.unique(np.concatenate(keys), return_index=True)
    one, other = np.sort(vectors.positions[np.array(np.divmod(unique, len(vectors)))], axis=0)
    return one, other, np.concatenate(similarities)[first]


def group(vectors: Vectors, least: float, numbers: Integers | None = None) -> tuple[Integers, Floats]:
    """For each of these vectors or of all, the number of the one that is kept for it, and their similarity.

    In order, a vector is kept unless one that was kept is at least this similar. So each is that near to the one that
    stands for it, and no chain joins unlike ones. Only the kept are indexed, so a large group costs nothing more.
    """
    count = len(vectors if numbers is None else numbers)
    index, keepers, similarities = NeighbourIndex(vectors, count, least), [], []
    with meter("grouping similar clips", count) as progress:
        for own, block in vectors.blocks(_BLOCK, numbers):
            keeper, similarity = (found[:, 0].copy() for found in index.search(block, _CANDIDATES))
            new = np.flatnonzero(keeper < 0)
            within = np.tril((fresh := block[new]) @ fresh.T, -1)
            near = np.tril(within >= least - _ROUNDING, -1)
            for row in np.flatnonzero(near.any(axis=1)):
                if (rivals := np.flatnonzero(near[row] & (keeper[new] < 0))).size:
                    best = rivals[within[row, rivals].argmax()]
                    keeper[new[row]], similarity[new[row]] = own[new[best]], within[row, best]
            kept = keeper < 0
            index.add(own[kept], block[kept])
            keepers.append(np.where(kept, own, keeper))
            similarities.append(np.where(kept, np.float32(1), similarity))
            progress.update(len(own))
    return np.concatenate(keepers), np.concatenate(similarities)
