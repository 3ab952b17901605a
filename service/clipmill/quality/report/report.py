"""From outcomes to the file."""

import asyncio
from collections.abc import Iterable

from clipmill.progress import counted, warn
from clipmill.quality.report.page import render
from clipmill.quality.report.survey import Survey, survey
from clipmill.quality.report.thumbnails import Strip, strips_for
from clipmill.schema.failure import Outcome
from clipmill.schema.result import Result
from clipmill.settings import Settings
from clipmill.storage.output import Location


def write_report(
    outcomes: Iterable[Outcome], file: str | None, out: Location, settings: Settings, *, sample: int, thumbnails: bool
) -> Survey:
    """`file` is the name of the outcomes' file or folder; None stands for Kafka."""
    # Opened first, so that a wrong path shows before hours of reading.
    out.check_writable()
    with out.writing() as partial:
        surveyed = survey(counted(outcomes, "reading"), sample)
        results = {n: pick.outcome for n, pick in enumerate(surveyed.picks) if isinstance(pick.outcome, Result)}
        strips: dict[int, Strip] = {}
        if thumbnails and results:
            warn(f"decoding the thumbnails of {len(results):,} clips")
            made = asyncio.run(strips_for(list(results.values()), settings, from_file=file is not None))
            strips = dict(zip(results, made, strict=True))
            if reasons := [strip for strip in made if isinstance(strip, str)]:
                warn(f"clips without thumbnails: {len(reasons):,}. The first: {reasons[0]}")
        source = file or settings.kafka.results_topic
        with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as page:
            page.writelines(render(surveyed, [strips.get(n) for n in range(len(surveyed.picks))], source))
    return surveyed
