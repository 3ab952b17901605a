"""From a survey to the file."""

import asyncio

from clipmill.progress import warn
from clipmill.quality.report.page import render
from clipmill.quality.report.survey import Survey
from clipmill.quality.report.thumbnails import Strip, strips_for
from clipmill.schema.result import Result
from clipmill.settings import Settings
from clipmill.storage.output import Location


def write_report(survey: Survey, file: str | None, out: Location, settings: Settings, *, thumbnails: bool) -> None:
    """`file` is the name of the labels' file or folder; None stands for Kafka."""
    results = {n: pick.outcome for n, pick in enumerate(survey.picks) if isinstance(pick.outcome, Result)}
    strips: dict[int, Strip] = {}
    if thumbnails and results:
        warn(f"decoding the thumbnails of {len(results):,} clips")
        made = asyncio.run(strips_for(list(results.values()), settings, from_file=file is not None))
        strips = dict(zip(results, made, strict=True))
        if reasons := [strip for strip in made if isinstance(strip, str)]:
            warn(f"clips without thumbnails: {len(reasons):,}. The first: {reasons[0]}")
    source = file or settings.kafka.results_topic
    with out.writing() as partial, partial.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as page:
        page.writelines(render(survey, [strips.get(n) for n in range(len(survey.picks))], source))
