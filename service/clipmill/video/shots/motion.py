"""Name a shot's camera motion from its measured steps. Pure."""

import numpy as np
from numpy.typing import NDArray

STEP = np.dtype([("first", np.int64), ("last", np.int64), ("move", np.float32, 3)])
"""Two frames' numbers, and how far the camera turned right, turned down and zoomed in between them."""

_NAMES = (("pan_left", "pan_right"), ("tilt_up", "tilt_down"), ("zoom_out", "zoom_in"))
# A zoom moves the average pixel about as far as a turn of this share of it.
_WEIGHTS = np.array([1, 1, 0.33])
# In shares of the picture's longer side, a second.
_STATIC_SPEED, _SHAKE_SPEED, _MOVING_SPEED = 0.004, 0.015, 0.008
_STATIC_REACH = 0.03


def camera_motion(steps: NDArray[np.float32], seconds: NDArray[np.float64]) -> str | None:
    """None if too few steps are known, or if no one move holds for most of the shot."""
    known = np.isfinite(steps).all(axis=1)
    if known.sum() < max(2, len(steps) / 2):
        return None
    steps, seconds = steps[known] * _WEIGHTS, seconds[known]
    speeds, travel = steps.sum(axis=0) / seconds.sum(), np.abs(steps).sum(axis=0) / seconds.sum()
    axis = int(np.abs(speeds).argmax())
    speed, reach = abs(speeds[axis]), np.abs(steps.cumsum(axis=0)).max()
    if speed < _STATIC_SPEED and travel.max() < _SHAKE_SPEED and reach < _STATIC_REACH:
        return "static"
    steady = np.mean(steps[:, axis] / seconds * np.sign(speeds[axis]) > speed / 4) > 0.6 and speed > 0.8 * travel[axis]
    alone = speed > 2 * np.delete(np.abs(speeds), axis).max() and speed > np.delete(travel, axis).max()
    return _NAMES[axis][int(speeds[axis] > 0)] if speed > _MOVING_SPEED and steady and alone else None
