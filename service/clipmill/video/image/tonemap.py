"""Turn HDR (PQ or HLG) and wide gamuts into the picture that an ordinary screen would show. Pure."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

_SRGB, PQ, HLG = 13, 16, 18  # transfer characteristics, as H.273 numbers them

_WHITE_NITS = 203  # the reference white of BT.2408
_PEAK = 1000 / _WHITE_NITS
_KNEE = 0.5  # light below this share of white is left as it is
_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT709, _BT2020 = 1, 9
WIDE_PRIMARIES = {
    _BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    11: [[1.1575, -0.1550, -0.0025], [-0.0415, 1.0456, -0.0041], [-0.0181, -0.0786, 1.0966]],  # DCI-P3
    12: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],  # Display P3
}
"""As H.273 numbers them, each with the matrix that turns its light into BT.709's."""


def to_bt709(rgb: NDArray[np.uint16], transfer: int, primaries: int) -> NDArray[np.uint8]:
    light = _light(transfer)[rgb.reshape(-1, 3) >> 4]
    if transfer == HLG:  # the system gamma of a 1,000-nit screen
        light *= (_PEAK * (light @ _LUMA) ** 0.2)[:, None]
    if transfer in (PQ, HLG) and primaries not in (_BT709, *WIDE_PRIMARIES):
        primaries = _BT2020
    if primaries in WIDE_PRIMARIES:
        light = np.maximum(light @ np.array(WIDE_PRIMARIES[primaries], np.float32).T, 0)
    if transfer not in (PQ, HLG):  # back along the same curve, by the light halfway between each two of 256 levels
        by_root = np.searchsorted(_light(transfer, 511)[1::2], np.linspace(0, 1, 4096) ** 2).astype(np.uint8)
        return np.asarray(by_root.take((np.sqrt(light) * 4095 + 0.5).astype(np.uint16), mode="clip")).reshape(rgb.shape)
    # All three channels are dimmed alike, so that highlights keep their hue.
    brightest = np.maximum(np.maximum(light[:, 0], light[:, 1]), np.maximum(light[:, 2], _KNEE))
    over = (brightest - _KNEE) / (1 - _KNEE)
    light *= ((_KNEE + (1 - _KNEE) * over / (1 + over)) / brightest)[:, None]
    return np.asarray(light ** (1 / 2.2) * 255 + 0.5).astype(np.uint8).reshape(rgb.shape)


@cache
def _light(transfer: int, levels: int = 4096) -> NDArray[np.float32]:
    """Each level's light in units of white, or for HLG as a share of the scene's peak."""
    signal = np.linspace(0, 1, levels)
    if transfer == HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    elif transfer == PQ:
        power = signal ** (1 / 78.84375)
        nits = 10000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
        light = nits / _WHITE_NITS
    elif transfer == _SRGB:
        light = np.where(signal > 0.04045, ((signal + 0.055) / 1.055) ** 2.4, signal / 12.92)
    else:
        light = signal**2.4  # BT.1886
    return light.astype(np.float32)
