"""Cut the labelled clips out of their sources, write them as a trainer loads them, and keep that set up to date."""

from clipmill.dataset.options import Options, SetFormat
from clipmill.dataset.pack import Packing, Part, refuse_mass_removal, room_errors

__all__ = ["Options", "Packing", "Part", "SetFormat", "refuse_mass_removal", "room_errors"]
