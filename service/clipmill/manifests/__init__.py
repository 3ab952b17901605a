"""Manifests: the files, folders and store prefixes that list a campaign's clips."""

from clipmill.manifests.manifest import Manifest, open_manifest
from clipmill.manifests.options import ReadingOptions
from clipmill.manifests.row import Row

__all__ = ["Manifest", "ReadingOptions", "Row", "open_manifest"]
