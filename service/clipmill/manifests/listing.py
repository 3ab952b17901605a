"""Rows from the videos in a folder, or under a store's prefix."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from clipmill.manifests.row import Note, RawRow

VIDEO_SUFFIXES = (
    ".3g2", ".3gp", ".asf", ".avi", ".dv", ".f4v", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg",
    ".mpg", ".mts", ".mxf", ".ogv", ".rm", ".rmvb", ".ts", ".vob", ".webm", ".wmv", ".y4m",
)  # fmt: skip
VIDEO = rf"(?i:{'|'.join(map(re.escape, VIDEO_SUFFIXES))})"


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """In a fixed order, so that a second listing gives the same jobs. Links are followed, but not in circles."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as entries:
        found = sorted((entry.path, entry.is_dir()) for entry in entries)
    for path, is_folder in found:
        if is_folder and not Path(path).name.startswith("."):
            yield from files_under(Path(path), above | {real})
        else:
            yield path


def video_rows(urls: Iterable[str], note: Note) -> Iterator[RawRow]:
    videos, others, example = 0, 0, ""
    for url in urls:
        name = url.rpartition("/")[2]
        # macOS leaves a hidden `._clip.mp4` beside each file that it copies.
        if name.lower().endswith(VIDEO_SUFFIXES) and not name.startswith("."):
            videos += 1
            yield RawRow(videos, {"url": url})
        else:
            others, example = others + 1, example or name
    if others:
        note(f"left out as hidden or not named like a video: {others:,}, such as {example!r}")
