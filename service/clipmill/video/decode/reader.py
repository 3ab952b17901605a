"""What the two ways of finding frames have in common."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from clipmill.clip import Span
from clipmill.video.image.transform import Decoded
from clipmill.video.timeline import Timeline


class Clock(NamedTuple):
    """How to find the sound that goes with some frames."""

    origins: list[int]  # a frame's stamp less its time, in ticks; each jump in the stamps gives another
    seconds: float = 0
    place: tuple[int, int | None] | None = None  # the stamp and byte position of that time, unless it is the start


class Reader(Protocol):
    @property
    def opening(self) -> Decoded:
        """The video's first frame, for its size and kind. Its pixels are rough."""

    def timeline(self, span: Span) -> Timeline:
        """Frames that cover the span, or that end with the video."""

    def frames(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        """These frames of the latest timeline, in rising order."""

    def clock(self, seconds: float) -> Clock:
        """For reading the file from this time or earlier, up to the end of the latest timeline."""

    def is_damaged(self, first: int, last: int) -> bool:
        """Whether these frames of the latest timeline, or those that they are predicted from, are damaged."""
