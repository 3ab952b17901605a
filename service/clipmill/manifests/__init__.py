"""Manifests: the files, folders and store prefixes that list a campaign's clips."""

from clipmill.manifests.manifest import Manifest, ReadingOptions, open_manifest
from clipmill.manifests.row import Row

__all__ = ["Manifest", "ReadingOptions", "Row", "open_manifest"]
