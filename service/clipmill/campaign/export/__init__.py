"""Hand the labels to training: one row for each job, recipe and model."""

from clipmill.campaign.export.export import Format, Tally, export
from clipmill.campaign.export.filters import Filters

__all__ = ["Filters", "Format", "Tally", "export"]
