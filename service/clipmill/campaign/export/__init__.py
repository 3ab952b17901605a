"""Hand the labels to training: choose among the outcomes, and write them as one file."""

from clipmill.campaign.export.export import Format, export
from clipmill.campaign.export.filters import Filters
from clipmill.campaign.export.selection import Selection, Tally, select

__all__ = ["Filters", "Format", "Selection", "Tally", "export", "select"]
