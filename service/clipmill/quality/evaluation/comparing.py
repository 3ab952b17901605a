"""Set two runs side by side, job by job. DuckDB joins them, and Python sees only the differences that it prints."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from clipmill.errors import ConfigError
from clipmill.labels.reading import Labels
from clipmill.quality.evaluation.answers import UNSPACED
from clipmill.quality.evaluation.matching import match, selected
from clipmill.quality.evaluation.references import Reference
from clipmill.quality.evaluation.scoring import LABELLERS, Score, luck, score
from clipmill.schema.job import RESERVED_NAMES
from clipmill.scratch import Scratch, literal

_COUNTED = {"labelled_by": "labellers", "failures": "[code]", "flags": "flags", "skipped": "[skipped]"}
# The words of an answer's values, each numbered by its repeats. `distance` is the share that the other text lacks.
_MACROS = rf"""
    CREATE MACRO words(answer) AS flatten([[e.key || ' ' || n FOR n IN range(e.value::INT)] FOR e IN map_entries(
        coalesce(list_histogram(regexp_extract_all(
            lower(if(answer LIKE '"%', answer ->> '$', regexp_replace(answer, '"[^"]*":', '', 'g'))),
            '[^\PL{UNSPACED}][^\pP\pS\pZ\pC{UNSPACED}]*|\pN+|\pL')), MAP {{}}))]);
    CREATE MACRO distance(a, b) AS [
        coalesce(1 - 2 * len(list_intersect(w[1], w[2])) / nullif(len(flatten(w)), 0), 0)
        FOR w IN [[words(answer) FOR answer IN [a, b]]]][1];
"""
_CHANGES = """[{
        'task': task, 'before': was[task], 'after': now[task], 'distance': distance(was[task], now[task]),
        'new_category': (was[task] ->> 'primary_category') IS DISTINCT FROM (now[task] ->> 'primary_category')
    } FOR task IN shared IF json_normalize(was[task]) IS DISTINCT FROM json_normalize(now[task])]"""


@dataclass(frozen=True)
class Comparison:
    jobs: int
    in_both: int
    differing: int
    before: dict[str, Any]
    """The number of `results`, the `score`, and counts by name of `tasks` and of each key of `_COUNTED`."""
    after: dict[str, Any]
    tasks: dict[str, dict[str, int]]
    verdict: dict[str, float] | None
    """The jobs that got `better` and `worse` by the references, and as `luck` the p of a two-sided sign test."""


def compare(old: Labels, new: Labels, references: Sequence[Reference] = ()) -> Comparison:
    """Of the jobs that either run's selection keeps. The two share a scratch database, which `differences` reads."""
    scratch = old.scratch
    scratch.table("jobs", f"SELECT job_id FROM {old.name} UNION SELECT job_id FROM {new.name}")
    references = references and selected(selected(references, old, "jobs"), new, "jobs")
    found = match(references, old), match(references, new)
    was, now = (score(references, of_run) if references else None for of_run in found)
    before, after = _summary(old, "before", was), _summary(new, "after", now)
    if before["tasks"] and after["tasks"] and not before["tasks"].keys() & after["tasks"].keys():
        raise ConfigError(
            f"the runs have no task in common: the first has {', '.join(before['tasks'])}, and the second "
            f"{', '.join(after['tasks'])}. Compare two runs that answer the same task"
        )
    worse_by, gaps = Counter[str](), _worse_by(was, now) if was and now else {}
    for reference, outcome in (found[0] | found[1]).items():
        worse_by[outcome.job_id] += gaps.get((reference.clip, reference.task), 0)
    scratch.store("judged", worse_by.items(), job_id=str, worse_by=int)
    scratch.database.execute(_MACROS)
    scratch.append("pairs", f"""
        SELECT * EXCLUDE (was, now), coalesce({_CHANGES}, []) AS changes FROM (
            SELECT job_id, coalesce(a.url, b.url) AS url, coalesce(b.state, 'no_outcome') AS before,
                coalesce(a.state, 'no_outcome') AS after, coalesce(worse_by, 0) AS worse_by, b.position AS first,
                a.position AS second, b.answers AS was, a.answers AS now,
                [t FOR t IN map_keys(was) IF t IN now] AS shared
            FROM before b FULL JOIN after a USING (job_id) LEFT JOIN judged USING (job_id)
        )
    """)  # fmt: skip
    scratch.view("differences", "FROM pairs WHERE len(changes) > 0 OR before <> after OR worse_by <> 0")
    totals = scratch.one("SELECT count(*), count(first + second), (SELECT count(*) FROM differences) FROM pairs")
    kinds = {"changed": "[c.task FOR c IN changes]", "new_category": "[c.task FOR c IN changes IF c.new_category]"}
    counts = {kind: _counts(scratch, "pairs", names) for kind, names in ({"compared": "shared"} | kinds).items()}
    tasks = {task: {kind: of.get(task, 0) for kind, of in counts.items()} for task in counts["compared"]}
    better, worse = sum(by < 0 for by in worse_by.values()), sum(by > 0 for by in worse_by.values())
    verdict = {"better": better, "worse": worse, "luck": min(1, 2 * luck(max(better, worse), better + worse, 0.5))}
    return Comparison(totals[0], totals[1], totals[2], before, after, tasks, verdict if references else None)


def differences(scratch: Scratch, most: int | None = None) -> Iterator[str]:
    """As JSON, the worst first. `before` and `after` are `result`, an error code, `skipped: RULE` or `no_outcome`."""
    found = scratch.query(f"""
        SELECT to_json(struct_pack(job_id, url, before, after, worse_by, changes)) FROM differences
        ORDER BY worse_by DESC, before = 'result' AND after <> 'result' DESC,
            len([c FOR c IN changes IF c.new_category]) DESC, before <> 'result' AND after = 'result' DESC,
            coalesce(list_max([c.distance FOR c IN changes]), 0) DESC, first, second
        LIMIT {"ALL" if most is None else most}
    """)
    return (text for (text,) in found)


def _summary(labels: Labels, run: str, scored: Score | None) -> dict[str, Any]:
    labels.scratch.append(run, f"""
        SELECT position, job_id, url, code, skipped, coalesce(code, 'skipped: ' || skipped, 'result') AS state,
            if(code IS NULL, {LABELLERS}, []) AS labellers, texts(top['details'] -> 'flags') AS flags,
            map_from_entries([e FOR e IN map_entries(top) IF code IS NULL AND e.key NOT IN {literal(RESERVED_NAMES)}])
                AS answers
        FROM (SELECT *, fields(doc) AS top FROM {labels.unfiltered} SEMI JOIN jobs USING (job_id))
    """)  # fmt: skip
    counted = (_COUNTED | {"tasks": "map_keys(answers)"}).items()
    [results] = labels.scratch.one(f"SELECT count(*) - count(code) FROM {run}")
    return {"results": results, "score": scored} | {
        kind: _counts(labels.scratch, run, names) for kind, names in counted
    }


def _counts(scratch: Scratch, rows: str, names: str) -> dict[str, int]:
    each = f"(SELECT unnest({names}) AS name FROM {rows}) WHERE name IS NOT NULL"
    return dict(scratch.query(f"SELECT name, count(*) AS n FROM {each} GROUP BY name ORDER BY n DESC, name"))


def _worse_by(before: Score, after: Score) -> Counter[tuple[str, str | None]]:
    """How many more checks fail, by clip and task. A wrong answer that became one that nobody has judged is no gain."""
    changed = {(mark.clip, mark.task) for mark in (*before.changed, *after.changed)}
    gaps = Counter[tuple[str, str | None]]()
    for sign, mark in ((sign, mark) for sign, run in ((-1, before), (1, after)) for mark in run.mistakes):
        gaps[mark.clip, mark.task] += sign * (
            mark.wrong - (mark.verdict == "wrong" and (mark.clip, mark.task) in changed)
        )
    return gaps
