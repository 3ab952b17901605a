"""Settings of where videos may come from, and of decoding them."""

from pathlib import Path

from pydantic import Field, PositiveInt

from clipmill.settings.section import Section


class SourceSettings(Section):
    local_roots: list[Path] = Field(default_factory=list)
    """The folders in which a worker may read local files."""


class DecodeSettings(Section):
    processes: PositiveInt | None = None
    """How many decoder processes run. The default follows the cores granted."""
