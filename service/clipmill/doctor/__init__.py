"""Checks of the set-up that take seconds, where the same mistakes would otherwise show after the model has loaded."""

from clipmill.doctor.examination import check_before_loading, examine
from clipmill.doctor.finding import Finding, Level

__all__ = ["Finding", "Level", "check_before_loading", "examine"]
