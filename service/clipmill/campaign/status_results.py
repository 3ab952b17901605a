"""What a sample of the results says: their recipes, the clips that rules skipped, and the size of the rest."""

from collections.abc import Iterator
from dataclasses import dataclass

from clipmill.kafka import Record
from clipmill.kafka.client.topics import offsets_since, topic_offsets
from clipmill.kafka.counts import sample_records
from clipmill.labels.sources import OutcomeTable
from clipmill.labels.view import define_labels
from clipmill.schema.job import RESERVED_NAMES
from clipmill.scratch import literal, scratch_space
from clipmill.settings.kafka import KafkaSettings

_PIXELS = """
    json_array_length(doc, '$.details.frames.indices')
    * (doc ->> '$.details.frames.width')::BIGINT * (doc ->> '$.details.frames.height')::BIGINT
"""
# A vector is not in `doc`, so `embedded` stands for it.
_ANSWERED = f"""
    list_concat(map_keys(embedded), [
        pair[1] FOR pair IN list_zip(json_keys(doc), json_type(doc, '$.*'))
        IF pair[2] <> 'NULL' AND pair[1] NOT IN {literal(sorted(RESERVED_NAMES))}
    ])
"""


@dataclass
class ResultSurvey:
    """Every count is scaled up to all of the results."""

    sampled: bool
    recipes: list[tuple[str, str, int, list[str]]]
    """The name and the hash of each, with its number of results and the tasks that they answer."""
    skipped: dict[str, int]
    """The clips whose newest result is skipped, by rule."""
    labelled: float
    """The results that were not skipped, whether they are current or not."""
    pixels: float
    """Of all the frames that the model saw for those."""
    seconds: float
    """From the first result to the last."""


def survey_results(settings: KafkaSettings, since_ms: int | None = None, submission: str | None = None) -> ResultSurvey:
    topic, weights = settings.results_topic, list[tuple[float]]()
    offsets = topic_offsets(settings, topic) if since_ms is None else offsets_since(settings, topic, since_ms)

    def records() -> Iterator[Record]:
        for record, weight in sample_records(settings, topic, offsets):
            weights.append((weight,))
            yield record

    with scratch_space() as scratch:
        OutcomeTable(scratch, "outcomes").add_records(records(), name_strays=False)
        scratch.store("weights", weights, weight=float)
        chosen = "true" if submission is None else f"(doc ->> '$.details.submission') = {literal(submission)}"
        scratch.view("results", f"FROM outcomes JOIN weights USING (position) WHERE {chosen}")
        define_labels(scratch, "labels", "results", merge=False)
        skipped = """
            SELECT skipped, round(sum(weight))::BIGINT AS n FROM labels WHERE skipped IS NOT NULL
            GROUP BY ALL ORDER BY n DESC, 1
        """
        totals = scratch.one(f"""
            SELECT sum(weight) FILTER (skipped IS NULL), sum(weight * {_PIXELS}) FILTER (skipped IS NULL),
                (max(ms) - min(ms)) / 1000
            FROM results
        """)
        recipes = scratch.query(f"""
            SELECT recipe, recipe_hash, round(sum(weight))::BIGINT AS n,
                list_sort(list_distinct(flatten(list(DISTINCT {_ANSWERED}))))
            FROM results GROUP BY recipe, recipe_hash ORDER BY n DESC, 1
        """)
        return ResultSurvey(
            any(weight > 1 for (weight,) in weights),
            [*recipes],
            dict(scratch.query(skipped)),
            *(total or 0 for total in totals),
        )
