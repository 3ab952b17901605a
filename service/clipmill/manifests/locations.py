"""Make a manifest's relative paths mean the same to a worker, which runs in another folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from clipmill.manifests.row import Note, invalid_row

SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_WINDOWS = re.compile(r"[A-Za-z]:[\\/]|\\\\")


def absolute(path: str | Path) -> str:
    """Links are kept, since a worker may mount the same name elsewhere."""
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111


@dataclass(frozen=True)
class Locations:
    beside: Path
    """The manifest's folder."""
    base: str | None
    """The folder or URL that the user says relative paths start from."""
    run_here: bool
    """Whether this process will open the videos itself."""
    note: Note

    def locate(self, url: str) -> str:
        """Raises JobError."""
        if url.startswith(("/", "file:")) or SCHEME.match(url):
            return url
        if _WINDOWS.match(url):
            raise invalid_row(f"{url!r} is a Windows path; give the path or URL by which a worker reaches the video")
        if url.startswith("~/"):
            return absolute(url)
        if self.base is not None:
            if SCHEME.match(self.base):
                return f"{self.base.removesuffix('/')}/{url.removeprefix('./')}"
            return absolute(Path(self.base, url))
        beside, here = absolute(self.beside / url), absolute(url)
        found = [path for path in (beside, here) if os.path.lexists(path)]
        if len({os.path.realpath(path) for path in found}) > 1:
            raise invalid_row(f"{url!r} could be {beside} or {here}; say where relative paths start with --base")
        if self.run_here and found != [beside]:
            return url
        if not found:
            shown = url.partition("?")[0].rpartition("@")[2][:200]
            raise invalid_row(
                f"{shown!r} is not a URL, and no such file is beside the manifest or in the current folder; "
                "if it is a relative path, say where it starts with --base"
            )
        self.note(f"relative paths start from {absolute(self.beside if found[0] == beside else '.')}")
        return found[0]
