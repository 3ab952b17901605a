"""Cut the labelled clips out of their sources, and write them as a trainer loads them."""

from clipmill.campaign.pack.layout import Format
from clipmill.campaign.pack.pack import Part, pack
from clipmill.campaign.pack.plan import Options

__all__ = ["Format", "Options", "Part", "pack"]
