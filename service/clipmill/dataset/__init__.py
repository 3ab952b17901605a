"""Cut the labelled clips out of their sources, and write them as a trainer loads them."""

from clipmill.dataset.layout import SetFormat
from clipmill.dataset.pack import Part, pack
from clipmill.dataset.plan import Options

__all__ = ["Options", "Part", "SetFormat", "pack"]
