"""Hand the labels to training: choose among the outcomes, and write them as one file."""

from clipmill.labels.export import ExportFormat, export
from clipmill.labels.filters import Filters
from clipmill.labels.selection import Selection, Tally, select

__all__ = ["ExportFormat", "Filters", "Selection", "Tally", "export", "select"]
