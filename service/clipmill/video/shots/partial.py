"""Cuts that change only a part of the frame: in a picture on a canvas, or from one slide to the next. Pure."""

import cv2
import numpy as np

from clipmill.video.shots.thumbnails import HEIGHT, WIDTH, Pixels, mismatch

_CHANGE_LEVELS, _EDGE_LEVELS = 10, 30
_FEWEST_PIXELS = 40


def inset_mismatch(pair: Pixels) -> float:
    """Within what changes, if that fills a rectangle which is taller than a subtitle. Otherwise 0."""
    changed = cv2.absdiff(*pair) > _CHANGE_LEVELS
    if not 0.03 < (count := np.count_nonzero(changed)) / changed.size < 0.8:
        return 0
    lines = (changed.sum(axis=axis, dtype=np.uint16) for axis in (1, 0))
    rows, columns = (np.flatnonzero(3 * line > line.max()) for line in lines)
    box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    inside, inset = np.count_nonzero(changed[box]), pair[:, *box]
    fits = 4 * len(rows) > HEIGHT and 6 * len(columns) > WIDTH and inset[0].size < 0.8 * changed.size
    filled = inside > max(0.6 * inset[0].size, 0.85 * count) and cv2.absdiff(*inset).mean() > 2 * _CHANGE_LEVELS
    return mismatch(inset) if fits and filled else 0


def slide_changes(pair: Pixels) -> bool:
    """Whether much of what is drawn goes and as much comes, above the subtitles. A new line or a pointer is less."""
    upper = pair[:, : HEIGHT * 2 // 3]
    changed = cv2.absdiff(*upper) > _EDGE_LEVELS
    if np.count_nonzero(changed) < _FEWEST_PIXELS:
        return False
    strokes = np.array([cv2.absdiff(picture, cv2.medianBlur(picture, 5)) for picture in upper])
    drawn, one_line = strokes > _EDGE_LEVELS, 8 * np.count_nonzero(changed.any(axis=1)) < HEIGHT
    on_paper = np.mean(strokes < 3) > 0.6 and np.mean((drawn[0] | drawn[1])[changed]) > 0.6
    if not on_paper or (one_line and np.ptp(np.quantile(upper, (0.25, 0.75))) > _CHANGE_LEVELS):  # over a picture
        return False
    return all(np.count_nonzero(own & changed) > max(0.35 * np.count_nonzero(own), _FEWEST_PIXELS / 2) for own in drawn)
