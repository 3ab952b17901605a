"""Settings of splitting videos into shots."""

from pydantic import NonNegativeFloat, PositiveFloat

from clipmill.settings.section import Section


class SplitSettings(Section):
    min_seconds: NonNegativeFloat = 2
    """Shorter shots are dropped. 0 drops nothing."""
    max_seconds: PositiveFloat = 60
    """Longer shots are divided evenly."""
