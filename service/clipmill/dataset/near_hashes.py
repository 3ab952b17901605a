"""Find near-duplicates among perceptual hashes, without comparing all pairs. Pure.

Hashes that differ in at most 23 bits differ in at most one within one of their 12 bands, and so agree in three quarters
of that band. Each of these 48 sets of bits sorts the hashes into buckets, and only those in one bucket are compared.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clipmill.video.image.perceptual_hash import BITS, NEAR_DUPLICATE_BITS

Hashes = NDArray[np.uint64]
"""A row of words for each clip."""
_Rows = NDArray[np.intp]

# Still clips have every second bit unset, and so share few buckets. A bucket of more rows than this is divided by
# further bits, which may part a pair that is only just near.
_CROWDED = 512
_FURTHER_BITS = 8
_CELLS_AT_ONCE = 1 << 16  # so that they stay in the processor's cache
_SIZE_STEP = 1.2


def keepers(hashes: Hashes) -> _Rows:
    """For each row, itself if it stays, or else a row near it that stays in its place. Of two, the earlier stays."""
    rows = np.arange(len(hashes))
    keeper, unsettled = rows.copy(), np.ones(len(rows), bool)
    # Words folded into one differ in no more bits than they did, so one comparison rules out nearly every pair.
    # Every other word is shifted onto the bits that a still clip leaves unset.
    folded = np.bitwise_xor.reduce(hashes << np.arange(hashes.shape[1], dtype=np.uint64) % 2, axis=1)
    while unsettled.any():
        order = np.argsort(unsettled, kind="stable")
        for buckets in _buckets(hashes, order, keeper, unsettled):
            _drop(buckets, hashes, folded, keeper, unsettled)
        # A keeper may have been dropped later. A row that is far from the one that stays in the end is tried again.
        while (keeper[keeper] != keeper).any():
            keeper = keeper[keeper]
        unsettled = distances(hashes, hashes[keeper]) > NEAR_DUPLICATE_BITS
        keeper[unsettled] = rows[unsettled]
    return keeper


def distances(one: Hashes, other: Hashes) -> NDArray[np.uint64]:
    return np.asarray(np.bitwise_count(one ^ other).sum(axis=-1))


def _buckets(hashes: Hashes, order: _Rows, keeper: _Rows, unsettled: NDArray[np.bool_]) -> Iterator[_Rows]:
    """Tables of the rows that still stay. A line is a bucket that holds an unsettled row, in `order`."""
    random = np.random.RandomState(0)  # unlike a Generator, it draws the same in every version
    for band in np.array_split(np.arange(BITS), NEAR_DUPLICATE_BITS // 2 + 1):
        for quarter in np.array_split(band, 4):
            keys = _keys(hashes, np.setdiff1d(band, quarter))
            rows = order[(keeper[order] == order) & np.isin(keys, keys[unsettled], kind="table")[order]]
            crowded = rows[np.bincount(keys[rows])[keys[rows]] > _CROWDED]
            further = random.permutation(np.arange(0, BITS, 2))[:_FURTHER_BITS]
            keys[crowded] |= (1 << _FURTHER_BITS | _keys(hashes[crowded], further)) << len(band)
            yield from _tables(rows, keys[rows])


def _keys(hashes: Hashes, bits: _Rows) -> NDArray[np.uint32]:
    """These bits of each hash, as a number."""
    keys: NDArray[Any] = np.zeros(len(hashes), np.uint32)
    for place in np.unique(bits // 8):
        chosen = bits[bits // 8 == place] % 8
        values = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)[:, chosen] @ 2 ** np.arange(len(chosen))
        keys = keys << len(chosen) | values.astype(np.uint32).take(hashes.view(np.uint8)[:, place])
    return keys


def _tables(rows: _Rows, keys: NDArray[np.uint32]) -> Iterator[_Rows]:
    """The rows of each key as a line, padded with -1. Lines of about one length come together."""
    packed = np.sort(keys.astype(np.int64) << 32 | np.arange(len(rows)))  # several times quicker than a stable argsort
    rows, starts = rows[packed & 0xFFFF_FFFF], np.flatnonzero(np.diff(packed >> 32, prepend=-1))
    sizes = np.diff(starts, append=len(rows))
    classes = np.ceil(np.log(sizes) / np.log(_SIZE_STEP))
    for size_class in np.unique(classes[sizes > 1]):
        alike = np.flatnonzero(classes == size_class)
        places = np.arange(sizes[alike].max())
        lines = max(_CELLS_AT_ONCE // len(places), 1)
        for some in np.split(alike, range(lines, len(alike), lines)):
            yield np.where(places < sizes[some, None], rows.take(starts[some, None] + places, mode="clip"), -1)


def _drop(buckets: _Rows, hashes: Hashes, folded: Hashes, keeper: _Rows, unsettled: NDArray[np.bool_]) -> None:
    """In each bucket, each row that still stays drops the later, unsettled ones that are near it."""
    words, stays = folded[buckets], buckets >= 0
    for place in range(buckets.shape[1] - 1):
        if not stays[:, place].any():
            continue
        near = np.bitwise_count(words[:, place + 1 :] ^ words[:, place, None]) <= NEAR_DUPLICATE_BITS
        lines, later = np.divmod(np.flatnonzero(near & stays[:, place + 1 :]), near.shape[1])
        later += place + 1
        kept, dropped = buckets[lines, place], buckets[lines, later]
        sure = distances(hashes.take(kept, axis=0), hashes.take(dropped, axis=0)) <= NEAR_DUPLICATE_BITS
        sure &= stays[lines, place] & unsettled[dropped]
        keeper[dropped[sure]] = kept[sure]
        stays[lines[sure], later[sure]] = False
