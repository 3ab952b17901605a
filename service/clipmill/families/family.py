"""What planning and engines need to know about a family of models."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from clipmill.clip import Clip


@dataclass(frozen=True)
class Layout:
    """How a clip's frames stand in a prompt."""

    parts: list[dict[str, str]]
    """The start of the user's message, as chat templates take it: parts of type `text`, `image` or `video`."""
    video_metadata: Mapping[str, Any] | None = None
    """If the frames are one video, its timing, as Hugging Face's `VideoMetadata` takes it. Else each is an image."""
    processor_options: Mapping[str, Any] = field(default_factory=dict)
    replacements: Mapping[str, str] = field(default_factory=dict)
    """What to replace in the chat template's output, before the processor reads it."""

    def as_text(self, tag: str) -> str:
        """One string, with the tag for each image. The tag may hold `{index}`, from 0, or `{number}`, from 1."""
        tags = (tag.format(index=index, number=index + 1) for index in itertools.count())
        return "".join(part["text"] if part["type"] == "text" else next(tags) for part in self.parts)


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

    @property
    def image_tag(self) -> str | None:
        """What stands for an image, where the chat template takes a string and no parts. See `Layout.as_text`."""

    def layout(self, clip: Clip) -> Layout:
        """For a clip whose last group is full."""
