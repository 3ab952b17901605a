"""What the checker says of every answer in a set, against which a reviewed sample is weighed."""

from dataclasses import dataclass

from clipmill.quality.evaluation.thresholds import STEPS
from clipmill.recipes.skip import NUMBERS
from clipmill.schema.job import RESERVED_NAMES
from clipmill.scratch import Scratch, literal

_PART = (
    "primary_category VARCHAR, flags VARCHAR[], confidence MAP(VARCHAR, DOUBLE), claims MAP(VARCHAR, STRUCT(support "
    f"DOUBLE)[]), measurements STRUCT({', '.join(f'{name} DOUBLE' for name in NUMBERS)})"
)
# In one parse of `doc`: each answer's category in `parts`, and the scores in `d`.
PARSED = f"""json_transform(doc, '"MAP(VARCHAR, STRUCT({_PART}))"') AS parts, parts['details'] AS d"""
ANSWERED = f"""if(code IS NULL AND skipped IS NULL,
    [e.key FOR e IN map_entries(parts) IF e.value IS NOT NULL AND e.key NOT IN {literal(RESERVED_NAMES)}], []
) AS answered, d.claims, d.confidence AS confidences"""


@dataclass(frozen=True)
class Population:
    """The answers to one task."""

    rows: int
    mean_score: float | None
    by: str
    """`support` or `confidence`."""
    kept: dict[float, tuple[int, float | None]]
    """The rows and their mean score at each threshold."""


def populations(scratch: Scratch, rows: str) -> dict[str, Population]:
    """Of rows with the columns of ANSWERED. A score is as in `signal_of`."""
    kept = ", ".join(f"(count_if(score >= {step:e}), avg(score) FILTER (score >= {step:e}))" for step in STEPS)
    found = scratch.query(f"""
        SELECT task, count(*), avg(score), if(count(support), 'support', 'confidence'), [{kept}] FROM (
            SELECT task, list_min([claim.support FOR claim IN claims[task]]) AS support,
                coalesce(support, confidences[task]) AS score
            FROM (SELECT unnest(answered) AS task, claims, confidences FROM {rows})
        ) GROUP BY task ORDER BY task
    """)
    return {
        task: Population(count, mean, by, dict(zip(STEPS, steps, strict=True)) if mean is not None else {})
        for task, count, mean, by, steps in found
    }
