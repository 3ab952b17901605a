"""Hand the labels to training: one row for each job, recipe and model."""

from clipmill.datasets.export.export import Format, Tally, export
from clipmill.datasets.export.filters import Filters

__all__ = ["Filters", "Format", "Tally", "export"]
