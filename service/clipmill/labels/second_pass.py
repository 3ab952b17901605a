"""Results as a manifest: the chosen rows of the view, written out for the reader of JSON Lines."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clipmill.errors import ConfigError
from clipmill.labels.reading import Labels
from clipmill.labels.selection import Selection
from clipmill.labels.sink_listing import sink_listing
from clipmill.progress import warn
from clipmill.schema.job import RESERVED_NAMES
from clipmill.scratch import scratch_space
from clipmill.settings import Settings
from clipmill.storage.output import locate


@contextmanager
def chosen_clips(
    source: str, name: str, settings: Settings, selection: Selection | None, *, failures: bool
) -> Iterator[Path | None]:
    """None for a folder that is no sink's. `name` is what the user calls the source."""
    location = locate(source, settings.sources)
    if not location.is_file() and sink_listing(location) is None:
        yield None
        return
    with scratch_space() as scratch:
        labels = Labels(scratch, source, settings, selection or Selection(), failures=failures)
        warn(f"{name}: {labels.tally}")
        keys = scratch.query("SELECT DISTINCT unnest(json_keys(doc)) FROM labels WHERE code IS NULL")
        tasks = sorted({key for (key,) in keys} - RESERVED_NAMES)
        # Sorted, so that a video's clips go to one worker, and an interrupted submission finds the same jobs again.
        rows = scratch.query("SELECT doc, json_keys(doc) FROM labels ORDER BY url, start_frame, job_id")
        try:
            with (path := scratch.folder / "chosen.jsonl").open("w", encoding="utf-8") as file:
                for doc, own in rows:
                    # Parquet does not tell a null from no answer, so no source does.
                    blanks = "".join(f",{json.dumps(task)}:null" for task in tasks if task not in own)
                    file.write(f"{doc.rstrip()[:-1]}{blanks}}}\n")
        except OSError as error:
            raise ConfigError(f"cannot write {path}: {error.strerror}; point TMPDIR at a disk with more room") from None
        yield path
