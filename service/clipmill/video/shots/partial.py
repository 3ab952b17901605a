"""Changes to a part of the frame: a picture on a canvas, the text of a slide, or a subtitle. Pure."""

import cv2
import numpy as np

from clipmill.video.shots.thumbnails import HEIGHT, Box, Pixels

_CHANGE_LEVELS, _INK_LEVELS = 10, 20
_FEWEST_PIXELS = 20
_ABOVE_SUBTITLES = 2 / 3  # of the height


def changed_box(pair: Pixels) -> Box | None:
    """The rectangle that a change fills, if it is large enough for a picture, and is no subtitle's box."""
    changed = cv2.absdiff(*pair) > _CHANGE_LEVELS
    lines = (changed.sum(axis=axis, dtype=np.uint16) for axis in (1, 0))
    rows, columns = (np.flatnonzero(3 * line >= line.max()) for line in lines)
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    filled = np.count_nonzero(changed[box]) > max(0.6 * changed[box].size, 0.95 * np.count_nonzero(changed))
    large = 5 * len(rows) > pair.shape[1] and 6 * len(columns) > pair.shape[2]
    return box if filled and large and rows[0] < _ABOVE_SUBTITLES * pair.shape[1] else None


def is_subtitle(pair: Pixels) -> bool:
    """Whether most of a change lies in a quarter of the rows."""
    rows = np.sort(cv2.absdiff(*pair).sum(axis=1))
    return bool(rows[-HEIGHT // 4 :].sum() > 0.7 * rows.sum())


def is_new_slide(pair: Pixels) -> bool:
    """Whether much of the ink on a plain ground goes and as much comes, above the subtitles. A pointer is less."""
    upper = pair[:, : int(_ABOVE_SUBTITLES * HEIGHT)]
    changed = cv2.absdiff(*upper) > _INK_LEVELS
    strokes = np.array([cv2.absdiff(picture, cv2.medianBlur(picture, 5)) for picture in upper])
    ink = strokes > _INK_LEVELS
    replaced = all(np.count_nonzero(own & changed) > max(0.35 * np.count_nonzero(own), _FEWEST_PIXELS) for own in ink)
    return bool(replaced and np.mean(strokes < 2) > 0.6 and (ink[0] | ink[1])[changed].mean() > 0.75)
