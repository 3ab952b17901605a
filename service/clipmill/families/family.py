"""What planning needs to know about a family of models."""

from typing import Protocol


class Family(Protocol):
    """Pure and picklable."""

    @property
    def name(self) -> str: ...

    @property
    def patch(self) -> int:
        """The side of the square of pixels that makes one token. Frame sizes are multiples of it."""

    @property
    def group(self) -> int:
        """How many frames share their tokens. Engines fill the last group by repeating the last frame."""

    def video_tokens(self, count: int, width: int, height: int, duration: float) -> int:
        """The tokens that such a clip adds to a prompt, with its time stamps and markers. Never too few."""

    @property
    def template_tokens(self) -> int:
        """The tokens that the chat template adds around a request. Never too few."""
