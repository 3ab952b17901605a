"""Count the labels and choose the clips to show. DuckDB parses each row once, and Python sees only the chosen."""

from typing import NamedTuple

from clipmill.labels.reading import Labels
from clipmill.labels.sources import outcome_of
from clipmill.quality.evaluation.estimates import filters_of
from clipmill.quality.evaluation.population import ANSWERED, PARSED, Population, populations
from clipmill.quality.evaluation.scoring import LABELLERS
from clipmill.quality.report.histogram import REGION, Histogram, histogram
from clipmill.quality.report.similar import SimilarClips, similar_clips
from clipmill.recipes import Recipe
from clipmill.recipes.skip import NUMBERS
from clipmill.schema.failure import Outcome

EXAMPLES, WEAKEST, NEAREST, _IN_A_REGION = 5, 25, 25, 2
_MEASURED = 10_000  # rows, so that the page can try several skip rules together
MOST_VALUES, OTHERS = 100, "(all others)"  # a user's own schema may put free text where a category would stand
_FACETS = """
    CASE WHEN code IS NOT NULL THEN [('failure', '', code)] ELSE [('labeller', '', one) FOR one IN labellers] ||
    CASE WHEN skipped IS NOT NULL THEN [('skipped', '', skipped)] ELSE [
        ('category', e.key, e.value.primary_category) FOR e IN map_entries(parts)
        IF e.value.primary_category IS NOT NULL AND e.key <> 'metadata'
    ] || [('flag', '', flag) FOR flag IN coalesce(nullif(list_distinct(d.flags), []), ['no flag'])] || [
        ('confidence', '', CASE WHEN confidence < 0.5 THEN 'under 0.5' WHEN confidence < 0.7 THEN '0.5 to 0.7'
            WHEN confidence < 0.9 THEN '0.7 to 0.9' WHEN confidence < 0.99 THEN '0.9 to 0.99'
            WHEN confidence >= 0.99 THEN '0.99 and over' ELSE 'not given' END)
    ] || CASE WHEN support IS NULL THEN [] ELSE [
        ('support', '', CASE WHEN support < 0.1 THEN 'under 0.1' WHEN support < 0.3 THEN '0.1 to 0.3'
            WHEN support < 0.5 THEN '0.3 to 0.5' WHEN support < 0.7 THEN '0.5 to 0.7' ELSE '0.7 and over' END)
    ] END END END::STRUCT(kind VARCHAR, task VARCHAR, value VARCHAR)[]"""


class Facet(NamedTuple):
    """A value by which rows are counted and filtered. Each task's categories are a group of their own."""

    number: int
    kind: str
    task: str
    value: str
    amount: int


class Pick(NamedTuple):
    outcome: Outcome
    drawn: bool
    """False for one that is here only as an example of something rare."""
    lot: int
    """Its place in the random order."""
    confidence: float | None
    """The lowest of its tasks', as `support` is that of its weakest claim."""
    support: float | None
    measurements: dict[str, float]
    facets: list[int]


class Survey(NamedTuple):
    results: int
    """Those with answers."""
    skipped: int
    failures: int
    facets: list[Facet]
    """Bands go upwards, and other values by count."""
    histograms: dict[str, Histogram]
    picks: list[Pick]
    """In the order of reading, or with `--like` the nearest first."""
    measured: list[tuple[float | None, ...]]
    """A larger random sample, with a value for each histogram."""
    populations: dict[str, Population]
    recipes: dict[str, Recipe]
    """Those that are known, by hash."""
    filters: list[str]
    like: str | None
    similar: SimilarClips | None


def survey(labels: Labels, size: int) -> Survey:
    """Draws `size` rows by a hash of the id, and adds the weakest, and examples of each facet and of each histogram."""
    scratch = labels.scratch
    scratch.append("surveyed", f"""
        SELECT position, md5_number_upper('{int(labels.selection.seed)}:' || job_id) AS lot, code, skipped,
            list_min(map_values(d.confidence)) AS confidence,
            list_min([claim.support FOR claim IN flatten(map_values(d.claims))]) AS support,
            {", ".join(f"if(d.measurements.{n} BETWEEN 0 AND 1, d.measurements.{n}, NULL) AS {n}" for n in NUMBERS)},
            {_FACETS} AS facets, {ANSWERED}
        FROM (SELECT *, {LABELLERS} AS labellers, {PARSED} FROM {labels.name})
    """)  # fmt: skip
    scratch.view("facets", "SELECT position, lot, confidence, support, unnest(facets, recursive := true) FROM surveyed")
    scratch.table("common", f"""
        SELECT kind, task, value FROM facets GROUP BY kind, task, value
        QUALIFY row_number() OVER (PARTITION BY kind, task ORDER BY count(*) DESC, min(position)) <= {MOST_VALUES}
    """)  # fmt: skip
    scratch.view("bounded", f"""SELECT f.* REPLACE (coalesce(c.value, '{OTHERS}') AS value)
        FROM facets f LEFT JOIN common c USING (kind, task, value)""")  # fmt: skip
    scratch.table("counts", f"""
        SELECT kind, task, value, count(*) AS n, min_by(position, lot, {EXAMPLES})[:{size}] AS examples,
            min(CASE kind WHEN 'confidence' THEN coalesce(confidence, 2) WHEN 'support' THEN support END) AS band,
            row_number() OVER (ORDER BY band, n DESC, min(position)) AS number
        FROM bounded GROUP BY kind, task, value
    """)  # fmt: skip
    nearest = (
        f"SELECT position, false FROM {labels.name} {labels.order} LIMIT {min(size, NEAREST) * bool(labels.order)}"
    )
    scratch.table("picks", f"""
        SELECT position, bool_or(drawn) AS drawn FROM (
            (SELECT position, true AS drawn FROM surveyed ORDER BY answered = [], lot LIMIT {size})
            UNION ALL SELECT unnest(examples), false FROM counts UNION ALL ({nearest})
            UNION ALL SELECT unnest(min_by(position, support, {WEAKEST})[:{size}]), false FROM surveyed
            UNION ALL SELECT unnest(min_by(position, lot, {_IN_A_REGION})[:{size}]), false
                FROM surveyed UNPIVOT (value FOR name IN ({", ".join(NUMBERS)})) GROUP BY name, {REGION}
        ) GROUP BY position
    """)  # fmt: skip
    found = scratch.query(f"""
        SELECT doc, drawn, lot, confidence, support, struct_pack({", ".join(NUMBERS)}), numbers
        FROM {labels.name} JOIN (FROM surveyed JOIN picks USING (position)) USING (position) JOIN (
            SELECT position, list(number) AS numbers FROM bounded SEMI JOIN picks USING (position)
            JOIN counts USING (kind, task, value) GROUP BY position
        ) USING (position) {labels.order or "ORDER BY position"}
    """)
    picks = [
        Pick(outcome_of(doc), drawn, lot, confidence, support, {k: v for k, v in of.items() if v is not None}, numbers)
        for doc, drawn, lot, confidence, support, of, numbers in found
    ]
    totals = scratch.one("SELECT count(*) - count(skipped) - count(code), count(skipped), count(code) FROM surveyed")
    facets = [Facet(*row) for row in scratch.query("SELECT number, kind, task, value, n FROM counts ORDER BY number")]
    histograms = {name: counted for name in NUMBERS if (counted := histogram(scratch, "surveyed", name))}
    columns = ", ".join(histograms) or "NULL"
    measured = f"SELECT {columns} FROM surveyed WHERE coalesce({columns}) IS NOT NULL ORDER BY lot LIMIT {_MEASURED}"
    return Survey(
        totals[0], totals[1], totals[2], facets, histograms, picks, [*scratch.query(measured)],
        populations=populations(scratch, "surveyed"),
        recipes={recipe.hash: recipe for recipe in labels.recipes},
        filters=filters_of(labels.selection),
        like=labels.selection.like,
        similar=similar_clips(labels),
    )  # fmt: skip
