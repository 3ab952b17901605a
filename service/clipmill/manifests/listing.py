"""Rows from the videos in a folder or under a store's prefix, each with the caption that lies beside it."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

from clipmill.errors import ConfigError, JobError
from clipmill.manifests.locations import SCHEME, absolute
from clipmill.manifests.row import Note, RawRow
from clipmill.settings.sources import SourceSettings
from clipmill.storage.listing import list_store
from clipmill.storage.output import Location, locate
from clipmill.storage.stores import check_key
from clipmill.text import open_text

_LONGEST_CAPTION = 1 << 16
_DOWNLOADS = 16
VIDEO_SUFFIXES = (
    ".3g2", ".3gp", ".asf", ".avi", ".dv", ".f4v", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg",
    ".mpg", ".mts", ".mxf", ".ogv", ".rm", ".rmvb", ".ts", ".vob", ".webm", ".wmv", ".y4m",
)  # fmt: skip
VIDEO = rf"(?i:{'|'.join(map(re.escape, VIDEO_SUFFIXES))})"


class VideoFolder:
    """`source` is a folder, or a prefix in a store."""

    def __init__(self, source: str, sources: SourceSettings, encoding: str | None, note: Note) -> None:
        self._source, self._sources, self._encoding, self._note = source, sources, encoding, note
        self._bucket = "/".join(source.split("/")[:3]) if SCHEME.match(source) else None

    def has_videos(self) -> bool:
        return any(map(_is_video, self._urls()))

    def rows(self) -> Iterator[RawRow]:
        pairs, numbers = _with_text_files(self._urls(), self._note), itertools.count(1)
        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            while batch := [*itertools.islice(pairs, 16 * _DOWNLOADS)]:
                captions = (pool.map if self._bucket else map)(self.caption, [text for _, text in batch if text])
                for url, text in batch:
                    caption = text and next(captions)
                    yield RawRow(next(numbers), {"url": url} | ({"metadata": {"caption": caption}} if caption else {}))

    def _urls(self) -> Iterator[str]:
        if self._bucket is None:
            return _files_under(Path(absolute(self._source)))
        return list_store(self._sources, self._source)

    @cached_property
    def _root(self) -> Location:
        return locate(f"{self._bucket}/", self._sources)

    def _local(self, url: str) -> AbstractContextManager[Path]:
        if self._bucket is None:
            return nullcontext(Path(url))
        check_key(key := url.removeprefix(f"{self._bucket}/"))
        return (self._root / key).reading()

    def caption(self, url: str) -> str | None:
        """A file that is no caption must not stop a recipe that needs none. One that does need it fails the job."""
        try:
            with self._local(url) as path, open_text(path, self._encoding, lambda t: self._note(f"{url}: {t}")) as file:
                text = file.read(_LONGEST_CAPTION + 1)
            if len(text.encode()) > _LONGEST_CAPTION:
                raise ConfigError(f"it is longer than {_LONGEST_CAPTION:,} bytes")
        except (ConfigError, JobError, OSError, UnicodeError) as error:
            self._note(f"{url} is not taken as a caption: {error}")
            return None
        self._note("the text of NAME.txt is the metadata `caption` of the video NAME beside it")
        return text.strip()


def _files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """In a fixed order, so that a second listing gives the same jobs. Links are followed, but not in circles."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as entries:
        found = sorted((entry.path, entry.is_dir()) for entry in entries)
    for path, is_folder in found:
        if is_folder and not Path(path).name.startswith("."):
            yield from _files_under(Path(path), above | {real})
        else:
            yield path


def _is_video(url: str) -> bool:
    # macOS leaves a hidden `._clip.mp4` beside each file that it copies.
    return url.lower().endswith(VIDEO_SUFFIXES) and not url.rpartition("/")[2].startswith(".")


def _with_text_files(urls: Iterable[str], note: Note) -> Iterator[tuple[str, str | None]]:
    """Each video, with the `.txt` file of its name. In sorted order, the names that start with `a.` are neighbours."""
    start, others, example = "\0", 0, ""

    def group_of(url: str) -> str:
        nonlocal start
        if not url.startswith(start):
            folder, _, name = url.rpartition("/")
            start = f"{folder}/{name.partition('.')[0]}."
        return start

    for _, neighbours in itertools.groupby(urls, group_of):
        group = list(neighbours)
        texts = {url[:-4]: url for url in group if url.lower().endswith(".txt")}
        videos = {url: texts.get(url.rpartition(".")[0]) for url in group if _is_video(url)}
        yield from videos.items()
        if unused := set(group).difference(videos, videos.values()):
            others, example = others + len(unused), example or min(unused).rpartition("/")[2]
    if others:
        note(f"left out as hidden or not named like a video: {others:,}, such as {example!r}")


def video_rows(urls: Iterable[str], note: Note) -> Iterator[RawRow]:
    """For a list of files that need not be sorted, nor be at hand."""
    return (RawRow(number, {"url": url}) for number, (url, _) in enumerate(_with_text_files(urls, note), 1))
