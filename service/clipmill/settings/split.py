"""Settings of splitting videos into shots."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from clipmill.settings.section import Section


class SplitSettings(Section):
    min_seconds: NonNegativeFloat = 2
    """Shorter shots are dropped. 0 drops nothing."""
    max_seconds: PositiveFloat = 60
    """Longer shots are divided evenly."""
    frames: list[PositiveInt] = []  # noqa: RUF012
    """If given, shots are divided into clips of these numbers of frames, and the two limits in seconds do not apply."""
    fps: PositiveFloat | None = None
    """The rate at which `frames` are counted. By default, each video's own."""
