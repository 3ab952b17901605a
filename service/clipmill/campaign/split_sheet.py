"""Pages of the first, middle and last frame of each shot and each dropped part, by which to judge the cuts."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from clipmill.clip import Span
from clipmill.pipeline.loader import FrameLoader
from clipmill.pipeline.progress import Progress
from clipmill.redact import redact_url
from clipmill.schema.job import Job
from clipmill.storage.atomic import whole_file
from clipmill.video.image.contact_sheet import SIDE, ContactSheet
from clipmill.video.pool.heartbeat import heartbeat
from clipmill.video.shots.found import Found, Shot

if TYPE_CHECKING:
    from clipmill.video.video import Video

_PAGE_SHOTS = 40
_NAME_LETTERS = 20
_Pictures = dict[int, tuple[NDArray[np.uint8], float]]


class ShotSheet:
    """The first page is `cuts.png`, the second `cuts-2.png`, and so on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._page, self._shots = ContactSheet(), 0
        self.pages = 0

    async def add(self, loader: FrameLoader, job: Job, found: Found) -> None:
        name = Path(redact_url(job.url).partition("?")[0]).name[-_NAME_LETTERS:]
        kept = [(f"shot {number}", shot) for number, shot in enumerate(found.shots)]
        dropped = [(f"DROPPED: {part.outcome.replace('_', ' ')}", part) for part in found.dropped]
        titled = iter(sorted(kept + dropped, key=lambda row: row[1].start_frame))
        while some := list(islice(titled, _PAGE_SHOTS - self._shots)):
            wanted = sorted({frame for _, shot in some for frame in _shown(shot)})
            pictures = await loader.run(job.url, partial(_pictures, wanted), Progress(), whole=False)
            for title, shot in some:
                for frame, note in zip(_shown(shot), (title, name, shot.camera_motion or ""), strict=True):
                    rgb, seconds = pictures[frame]
                    self._page.add(rgb, frame, seconds, note)
            self._shots += len(some)
            if self._shots == _PAGE_SHOTS:
                self.save_page()

    def save_page(self) -> None:
        if self._shots:
            self.pages += 1
            path = self._path.with_stem(f"{self._path.stem}-{self.pages}") if self.pages > 1 else self._path
            with whole_file(path) as file:
                self._page.image(columns=6).save(file, "PNG")
            self._page, self._shots = ContactSheet(), 0


def _shown(shot: Shot) -> tuple[int, int, int]:
    return shot.start_frame, (shot.start_frame + shot.end_frame) // 2, shot.end_frame


def _pictures(numbers: Sequence[int], video: "Video") -> _Pictures:
    """By frame number, each with its time in the video. It runs in a decoder process, the only kind with FFmpeg."""
    from clipmill.video.decode.reader import Reader
    from clipmill.video.image.transform import to_rgb
    from clipmill.video.sampling import progressive
    from clipmill.video.timeline import Timeline

    def take(reader: Reader, frames: Timeline) -> _Pictures:
        pictures = {}
        for decoded in progressive(reader, frames, numbers):
            heartbeat()
            size = decoded.display_size
            rgb = to_rgb(decoded, size, *(max(side * SIDE // max(size), 1) for side in size))
            pictures[decoded.number] = (rgb.copy(), frames.start + frames.seconds(decoded.number))
        return pictures

    return video.read(Span(numbers[0], numbers[-1]), take)
