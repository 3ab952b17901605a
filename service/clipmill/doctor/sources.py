"""Check the places that videos come from. One that is down never stops a worker: its jobs wait."""

import os
from collections.abc import Iterator
from pathlib import Path

from clipmill.doctor.finding import Finding, Level
from clipmill.errors import StoreDown
from clipmill.settings.sources import StoreSettings
from clipmill.storage.local import root_trouble
from clipmill.storage.stores import probe_store


def check_store(name: str, settings: StoreSettings) -> Iterator[Finding]:
    try:
        refusal = probe_store(name, settings)
    except StoreDown as error:
        yield Finding(Level.DOWN, "sources", str(error))
        return
    if refusal and settings.buckets and refusal.word in ("NoSuchBucket", "ContainerNotFound"):
        yield Finding(Level.DOWN, "sources", f"the store {name!r} has no bucket {settings.buckets[0]!r}: {refusal}")
    elif refusal and refusal.status != 404:
        advice = "set its `probe` to an object that it must be able to read"
        yield Finding(Level.WARNING, "sources", f"the store {name!r} answers {refusal}, and may refuse all; {advice}")
    else:
        yield Finding(Level.OK, "sources", f"the store {name!r} answers")


def check_root(root: Path) -> Iterator[Finding]:
    if trouble := root_trouble(root):
        advice = "mount it, or take it out of sources.local_roots"
        yield Finding(Level.DOWN, "sources", f"the local root {root} {trouble}; {advice}")
    elif not os.access(root, os.X_OK):
        advice = "no job can read from it until you change its permissions"
        yield Finding(Level.WARNING, "sources", f"user {os.getuid()} may not enter the local root {root}; {advice}")
    else:
        yield Finding(Level.OK, "sources", f"the local root {root} is there")
