"""Notice that a video is no longer the one that was labelled. A result holds no checksum, so its details are used."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from cachetools import LRUCache

from clipmill.clip import Span
from clipmill.errors import Code, JobError
from clipmill.schema.result import Details, Result
from clipmill.video.decode.reader import Reader
from clipmill.video.image.measure import Meter
from clipmill.video.image.perceptual_hash import BITS, NEAR_DUPLICATE_BITS, distance, join_hashes
from clipmill.video.image.transform import Decoded, to_rgb
from clipmill.video.pool.heartbeat import heartbeat
from clipmill.video.sampling import progressive
from clipmill.video.timeline import Timeline
from clipmill.video.video import Video

_T = TypeVar("_T")
# Results round times to the millisecond, and those of a window twice.
_ROUNDED_SECONDS = 0.002
_HASH = re.compile(f"[0-9a-f]{{{BITS // 4}}}")
_SMALL_SIZE = 256, 128
# The events of a clip are cut one by one, and each would decode all of it again.
_unchanged: LRUCache[tuple[object, ...], bool] = LRUCache(64)


class SourceChanged(Exception):
    code = "source_changed"


def hash_of(result: Result) -> str | None:
    """An older result has none, and a later release may make another kind."""
    measurements = result.details.measurements
    return measurements.hash if measurements and _HASH.fullmatch(measurements.hash) else None


class LabelledFrames:
    """Checks their times at once, and their pictures beside the first that are decoded. Raises SourceChanged."""

    def __init__(self, result: Result, reader: Reader, frames: Timeline, fingerprint: str) -> None:
        self.reader, self.timeline = reader, frames
        self._details = details = result.details
        if frames.last != result.end_frame:
            raise SourceChanged(f"the video now ends at frame {frames.last}")
        for number, then in zip(details.frames.indices, details.frames.seconds, strict=False):
            if frames.first <= number <= frames.last:
                _same_time(f"frame {number} of the video, in its clip,", then, frames.seconds(number))
        if details.video:
            _same_time("the clip's start", details.video.start_seconds, frames.start)
            _same_time("the clip's end", details.video.end_seconds, frames.end)
        self._hash = hash_of(result)
        self._subject = fingerprint, self._hash, *details.frames.indices
        seen = details.frames.indices if self._hash and self._subject not in _unchanged else ()
        self._unchecked = {number for number in seen if frames.first <= number <= frames.last}

    def decode(self, numbers: Iterable[int]) -> Iterator[Decoded]:
        """In rising order. The pictures are checked once the last has been taken."""
        wanted, seen, self._unchecked = set(numbers), self._unchecked, set()
        size = self._details.frames.width, self._details.frames.height
        # Small pictures cost a seventh, and nearly always do. Only those of the labelled size give the very hash.
        small = _Hasher(self._details, min(size[0], _SMALL_SIZE[0]), min(size[1], _SMALL_SIZE[1]))
        for decoded in self._decoded(sorted(wanted | seen)):
            if decoded.number in seen:
                small.see(decoded)
            if decoded.number in wanted:
                yield decoded
        if seen and self._hash and distance(small.hash(), self._hash) > NEAR_DUPLICATE_BITS:
            exact = _Hasher(self._details, *size)
            for decoded in self._decoded(sorted(seen)):
                exact.see(decoded)
            if (bits := distance(exact.hash(), self._hash)) > NEAR_DUPLICATE_BITS:
                raise SourceChanged(f"the pictures are not those that were labelled: their hash differs in {bits} bits")
        _unchanged[self._subject] = True

    def _decoded(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        for decoded in progressive(self.reader, self.timeline, numbers) if numbers else ():
            heartbeat()
            yield decoded


def read_labelled(result: Result, video: Video, work: Callable[[LabelledFrames], _T]) -> _T | SourceChanged:
    def read(reader: Reader, frames: Timeline) -> _T:
        return work(LabelledFrames(result, reader, frames, video.source.fingerprint))

    try:
        return video.read(Span(result.start_frame, result.end_frame), read)
    except SourceChanged as refusal:
        return refusal
    except JobError as error:
        if error.code is not Code.RANGE_OUTSIDE_VIDEO:
            raise
        return SourceChanged(error.message)


class _Hasher:
    """Hashes frames of this size as labelling did, window by window."""

    def __init__(self, details: Details, width: int, height: int) -> None:
        self._window_ends, self._size = [window.end_frame for window in details.windows], (width, height)
        self._meters: defaultdict[int, Meter] = defaultdict(Meter)
        self._display_sizes: dict[int, tuple[int, int]] = {}

    def see(self, decoded: Decoded) -> None:
        window = bisect_left(self._window_ends, decoded.number)
        size = self._display_sizes.setdefault(window, decoded.display_size)
        self._meters[window].see(to_rgb(decoded, size, *self._size))

    def hash(self) -> str:
        return join_hashes([meter.measurements().hash for meter in self._meters.values()])


def _same_time(what: str, then: float, now: float) -> None:
    if abs(then - now) > _ROUNDED_SECONDS:
        raise SourceChanged(f"{what} was at {then:.3f} s, and is now at {now:.3f} s")
