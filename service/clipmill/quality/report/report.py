"""From a survey to the file."""

import asyncio
from pathlib import PurePath

from clipmill.manifests.locations import SCHEME, absolute
from clipmill.progress import warn
from clipmill.quality.report.page import render
from clipmill.quality.report.preview import Preview
from clipmill.quality.report.previews import previews_for
from clipmill.quality.report.survey import Survey
from clipmill.schema.result import Result
from clipmill.settings import Settings
from clipmill.storage.output import Location


def write_report(survey: Survey, source: str | None, out: Location, settings: Settings, preview_mb: float) -> None:
    """Without a source, the labels are Kafka's. Without megabytes, no video is opened."""
    results = {n: pick.outcome for n, pick in enumerate(survey.picks) if isinstance(pick.outcome, Result)}
    middles = survey.similar.middles() if survey.similar else []
    results |= dict(enumerate(middles, cards := len(survey.picks)))
    previews: dict[int, Preview | str] = {}
    if preview_mb and results:
        before_base64 = int(preview_mb * 1e6 * 3 / 4)
        made = asyncio.run(previews_for([*results.values()], settings, before_base64, from_file=source is not None))
        previews = dict(zip(results, made, strict=True))
        if reasons := [one for n, one in previews.items() if n < cards and isinstance(one, str)]:
            warn(f"clips without a preview: {len(reasons):,}. The first: {reasons[0]}")
    if source is None:
        title, place = (
            settings.kafka.results_topic,
            f"{settings.kafka.bootstrap_servers}/{settings.kafka.results_topic}",
        )
    else:
        title, place = PurePath(source).name or source, source.rstrip("/") if SCHEME.match(source) else absolute(source)
    with out.writing() as partial, partial.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as page:
        page.writelines(render(survey, [previews.get(n) for n in range(cards + len(middles))], title, place))
