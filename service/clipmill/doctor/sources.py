"""Check the places that videos come from. One that is down never stops a worker: its jobs wait."""

import os
from collections.abc import Iterator
from pathlib import Path

from clipmill.doctor.finding import Finding, Level
from clipmill.errors import StoreDown
from clipmill.settings.sources import StoreSettings
from clipmill.storage.stores import probe_store


def check_store(name: str, settings: StoreSettings) -> Iterator[Finding]:
    try:
        probe_store(name, settings)
    except StoreDown as error:
        yield Finding(Level.DOWN, "sources", str(error))
    else:
        yield Finding(Level.OK, "sources", f"the store {name!r} answers")


def check_root(root: Path) -> Iterator[Finding]:
    if not os.path.isdir(root):  # noqa: PTH112 (Path.is_dir raises on a stale mount)
        advice = "mount it, or take it out of sources.local_roots"
        yield Finding(Level.DOWN, "sources", f"the local root {root} is no folder; {advice}")
    elif not os.access(root, os.X_OK):
        advice = "its jobs will be `source_denied` until you change its permissions"
        yield Finding(Level.WARNING, "sources", f"user {os.getuid()} may not enter the local root {root}; {advice}")
    else:
        yield Finding(Level.OK, "sources", f"the local root {root} is there")
