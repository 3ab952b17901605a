"""Measure how the camera moves between two frames, and name a shot's motion. Pure."""

import cv2
import numpy as np

from clipmill.video.image.borders import without_borders
from clipmill.video.shots.thumbnails import Floats, Pixels

# Points on a grid vote by area. Corners would crowd on the subject, and follow it instead of the camera.
_GRID = np.dstack(np.meshgrid(np.linspace(0.1, 0.9, 8), np.linspace(0.12, 0.88, 6))).reshape(-1, 2)
_FEWEST_POINTS = 8
_WINDOW = 9
_LEAST_TEXTURE = 3e-4
# In pixels, and as shares of the points that could be tracked.
_STILL_DISTANCE, _STILL_SHARE = 0.12, 0.35
_FIT_DISTANCE, _FIT_SHARE = 0.8, 0.45  # in live footage, light and nearby action shift the background's points too
_LEAST_SPREAD = 0.035  # the whole grid's is 0.068
_UNSURE = (np.nan,) * 3


def camera_step(before: Pixels, after: Pixels, size: tuple[int, int]) -> tuple[float, float, float]:
    """How far the camera has turned right, turned down and zoomed in, or NaN if the points do not agree.

    The two grey pictures are upright, and are shown at `size`. Turns are in shares of its longer side.
    """
    shown = np.array(size) / max(size) / before.shape[::-1]
    before, after = without_borders(np.stack([before, after]))
    extent = np.array(before.shape[::-1])
    points = (_GRID * extent).astype(np.float32)
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        before,
        after,
        points,
        points.copy(),
        winSize=(_WINDOW, _WINDOW),
        maxLevel=3,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03),
        minEigThreshold=_LEAST_TEXTURE,
    )
    tracked = np.flatnonzero(status)
    if len(tracked) < _FEWEST_POINTS:
        return _UNSURE
    points, moved = points[tracked] - extent / 2, moved[tracked] - extent / 2
    distances = np.hypot(*(moved - points).T)
    # Points all over the picture that stay put are the background, however much moves before it.
    agree = distances < _STILL_DISTANCE
    if not _covers(points[agree] / extent, _STILL_SHARE * len(points)):
        tolerance = _FIT_DISTANCE + 0.04 * float(np.median(distances))
        _, inliers = cv2.estimateAffinePartial2D(
            points, moved, ransacReprojThreshold=tolerance, maxIters=60, refineIters=0
        )
        agree = inliers.ravel() > 0
        if not _covers(points[agree] / extent, _FIT_SHARE * len(points)):
            return _UNSURE
    points, moved = points[agree] * shown, moved[agree] * shown
    centred = points - points.mean(axis=0)
    scale = (centred * moved).sum() / (centred * centred).sum()
    right, down = scale * points.mean(axis=0) - moved.mean(axis=0)
    return right, down, np.log(scale) if scale > 0 else np.nan


def _covers(points: Floats, fewest: float) -> bool:
    """Whether there are enough points, and they lie further apart than a subject's would."""
    return len(points) >= max(fewest, _FEWEST_POINTS) and bool(points.std(axis=0).prod() > _LEAST_SPREAD)
