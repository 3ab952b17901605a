"""The search by buckets finds what comparing all pairs would."""

import numpy as np
import pytest

from clipmill.dataset.near_hashes import distances, keepers
from clipmill.video.image.perceptual_hash import BITS, NEAR_DUPLICATE_BITS


def packed(bits):
    return np.packbits(bits, axis=1).view(np.uint64)


def flipped(bits, count, random, step=1):
    flips = np.zeros_like(bits)
    flips[:, ::step] = random.permuted(np.tile(np.arange(BITS // step) < count, (len(bits), 1)), axis=1)
    return bits ^ flips


@pytest.mark.parametrize(
    ("bits", "dropped"), [(0, True), (NEAR_DUPLICATE_BITS, True), (NEAR_DUPLICATE_BITS + 1, False)]
)
def test_a_copy_is_dropped_up_to_the_limit_and_not_beyond(bits, dropped):
    random = np.random.default_rng(0)
    originals = random.random((2000, BITS)) < 0.5
    keeper = keepers(packed(np.concatenate([originals, flipped(originals, bits, random)])))
    assert keeper.tolist() == ([*range(2000)] * 2 if dropped else [*range(4000)])


def test_differences_that_are_spread_evenly_are_found():
    bits = np.zeros((2, BITS), bool)
    bits[1, np.arange(NEAR_DUPLICATE_BITS) * BITS // NEAR_DUPLICATE_BITS] = True
    assert keepers(packed(bits)).tolist() == [0, 0]


def test_in_a_chain_of_look_alikes_each_is_near_its_keeper_and_no_keepers_are_near():
    random = np.random.default_rng(0)
    steps = [random.random((30, BITS)) < 0.5]
    for _ in range(20):
        steps.append(flipped(steps[-1], 9, random))
    hashes = packed(random.permutation(np.concatenate(steps)))
    keeper = keepers(hashes)
    kept = hashes[np.unique(keeper)]
    assert (keeper[keeper] == keeper).all()
    assert distances(hashes, hashes[keeper]).max() <= NEAR_DUPLICATE_BITS
    assert (distances(kept[:, None], kept[None]) <= NEAR_DUPLICATE_BITS).sum() == len(kept)


def test_thousands_of_copies_of_one_still_clip_leave_one():
    random = np.random.default_rng(0)
    original = (random.random((1, BITS)) < 0.5) & (np.arange(BITS) % 2 == 0)
    copies = flipped(original.repeat(5000, axis=0), 4, random, step=2)
    assert not keepers(packed(np.concatenate([original, copies]))).any()
