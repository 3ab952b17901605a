"""From a job's URL to its bytes, under the operator's rules."""

from collections.abc import Collection
from pathlib import Path

from clipmill.settings.sources import SourceSettings
from clipmill.video.sources.local import LocalFile, open_inside, real_path
from clipmill.video.sources.source import Meter, Source


class Sources:
    def __init__(self, settings: SourceSettings, meter: Meter, read_anything: bool) -> None:
        self._settings = settings
        self._read_anything = read_anything

    def open(self, url: str, allowed_files: Collection[Path] = ()) -> Source:
        path = Path(url.removeprefix("file://"))
        if self._read_anything:
            return LocalFile(real_path(path))
        return open_inside(path, self._settings.local_roots, allowed_files)
