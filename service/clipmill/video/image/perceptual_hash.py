"""A hash of a clip that changes little when it is encoded again or scaled. Pure.

Its bits are the signs of a three-dimensional DCT's lowest frequencies. Half describe the average picture, and half how
it changes over time, which tells two shots of one scene apart.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

BITS = 256
NEAR_DUPLICATE_BITS = 23
"""Clips whose hashes differ in at most this many bits are near-duplicates."""

_SIDE = 12
_BY_FREQUENCY = np.argsort(np.add.outer(np.arange(_SIDE), np.arange(_SIDE)), axis=None, kind="stable")
# In grey levels. The sign of a smaller coefficient is noise, as all those of a still clip's changes are.
_LEAST = 0.05


def perceptual_hash(frames: NDArray[np.uint8]) -> str:
    """Of grey frames, evenly spaced in time. A clip of one flat colour has no bit set."""
    count, rows, columns = frames.shape
    spatial = _cosines(_SIDE, rows) @ frames.astype(np.float32) @ _cosines(_SIDE, columns).T
    mean, *changes = _cosines(3, count) @ spatial.reshape(count, -1)[:, _BY_FREQUENCY[1:]]
    coefficients = np.concatenate([mean[: BITS // 2], *(change[: BITS // 4] for change in changes)])
    # The two halves alternate, so that every part of the hash is as good a key for an index as any other.
    return _hexadecimal(coefficients.reshape(2, -1).T.ravel() > _LEAST)


def distance(one: str, other: str) -> int:
    """The number of bits in which two hashes differ."""
    return (int(one, 16) ^ int(other, 16)).bit_count()


def join_hashes(hashes: Sequence[str]) -> str:
    """For a clip in windows: each gives an equal run of the bits."""
    bits = np.array([np.unpackbits(np.frombuffer(bytes.fromhex(one), np.uint8)) for one in hashes])
    return _hexadecimal(bits[np.arange(BITS) * len(hashes) // BITS, np.arange(BITS)])


def _hexadecimal(bits: NDArray[np.bool_]) -> str:
    return np.packbits(bits).tobytes().hex()


@lru_cache(256)
def _cosines(frequencies: int, length: int) -> NDArray[np.float32]:
    """The first rows of the DCT's matrix. A frequency that so few samples cannot hold is zero."""
    orders = np.arange(frequencies)[:, None]
    waves = np.cos(np.pi * orders * (np.arange(length) + 0.5) / length) * (orders < length)
    return np.asarray(waves / length, np.float32)
