"""Notice that a video is no longer the one that was labelled. A result holds no checksum, so its details are used."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable

from cachetools import LRUCache

from clipmill.schema.result import Result
from clipmill.video.image.measure import Meter
from clipmill.video.image.perceptual_hash import BITS, NEAR_DUPLICATE_BITS, distance, join_hashes
from clipmill.video.image.transform import Decoded, to_rgb
from clipmill.video.timeline import Timeline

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


class SourceCheck:
    """Checks the times at once. The pictures are checked by `finish`, after `see` has had the frames in `numbers`."""

    def __init__(self, result: Result, frames: Timeline, fingerprint: str) -> None:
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
        self.numbers = {n for n in details.frames.indices if self._hash and frames.first <= n <= frames.last}
        self._subject = fingerprint, self._hash, *details.frames.indices
        if self._subject in _unchanged:
            self.numbers.clear()
        self._window_ends = [window.end_frame for window in details.windows]
        self._meters: defaultdict[int, Meter] = defaultdict(Meter)
        self._display_sizes: dict[int, tuple[int, int]] = {}
        self._size = min(details.frames.width, _SMALL_SIZE[0]), min(details.frames.height, _SMALL_SIZE[1])

    def see(self, decoded: Decoded) -> Decoded:
        if decoded.number in self.numbers:
            window = bisect_left(self._window_ends, decoded.number)
            size = self._display_sizes.setdefault(window, decoded.display_size)
            self._meters[window].see(to_rgb(decoded, size, *self._size))
        return decoded

    def finish(self, decode: Callable[[list[int]], Iterable[Decoded]]) -> None:
        """Small pictures cost a seventh, and nearly always do. Only those of the labelled size give the very hash."""
        if self._bits_changed() > NEAR_DUPLICATE_BITS:
            self._meters.clear()
            self._size = self._details.frames.width, self._details.frames.height
            for decoded in decode(sorted(self.numbers)):
                self.see(decoded)
            if (bits := self._bits_changed()) > NEAR_DUPLICATE_BITS:
                raise SourceChanged(f"the pictures are not those that were labelled: their hash differs in {bits} bits")
        _unchanged[self._subject] = True

    def _bits_changed(self) -> int:
        hashes = [meter.measurements().hash for meter in self._meters.values()]
        return distance(join_hashes(hashes), self._hash) if hashes and self._hash else 0


def _same_time(what: str, then: float, now: float) -> None:
    if abs(then - now) > _ROUNDED_SECONDS:
        raise SourceChanged(f"{what} was at {then:.3f} s, and is now at {now:.3f} s")
