"""Turn HDR (PQ or HLG) into the picture that an ordinary screen would show. Pure."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

PQ, HLG = 16, 18  # transfer characteristics, as H.273 numbers them

_LEVELS = 4096
_WHITE_NITS = 203  # the reference white of BT.2408
_PEAK = 1000 / _WHITE_NITS
_KNEE = 0.5  # light below this share of white is left as it is
_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def tone_map(rgb: NDArray[np.uint16], transfer: int, wide_gamut: bool) -> NDArray[np.uint8]:
    light = _light(transfer)[rgb.reshape(-1, 3) >> 4]
    if transfer == HLG:  # the system gamma of a 1,000-nit screen
        light *= (_PEAK * (light @ _LUMA) ** 0.2)[:, None]
    if wide_gamut:
        light = np.maximum(light @ _BT2020_TO_BT709.T, 0)
    # All three channels are dimmed alike, so that highlights keep their hue.
    brightest = np.maximum(np.maximum(light[:, 0], light[:, 1]), np.maximum(light[:, 2], _KNEE))
    over = (brightest - _KNEE) / (1 - _KNEE)
    light *= ((_KNEE + (1 - _KNEE) * over / (1 + over)) / brightest)[:, None]
    return np.asarray(light ** (1 / 2.2) * 255 + 0.5).astype(np.uint8).reshape(rgb.shape)


@cache
def _light(transfer: int) -> NDArray[np.float32]:
    """Each level's light by BT.2100: for PQ in units of white, for HLG as a share of the scene's peak."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        power = signal ** (1 / 78.84375)
        nits = 10000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
        light = nits / _WHITE_NITS
    return light.astype(np.float32)
