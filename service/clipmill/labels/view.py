"""The one rule for what is current: a clip's row has the newest answer to each task, from whichever result holds it.

Each outcome is JSON text, `doc`, beside the few columns that the rule needs. Most clips have one result that holds
all that is current, and its text passes through untouched. Only the others are taken apart and merged.
"""

import json

from clipmill.clip import Flag
from clipmill.schema.job import RESERVED_NAMES
from clipmill.scratch import Scratch, literal

MACROS = """
    CREATE OR REPLACE MACRO fields(j) AS coalesce(json_transform(j, '"MAP(VARCHAR, JSON)"'), MAP {});
    CREATE OR REPLACE MACRO map_only(m, keys) AS map_from_entries([e FOR e IN map_entries(m) IF e.key IN keys]);
    CREATE OR REPLACE MACRO map_without(m, keys) AS map_from_entries([e FOR e IN map_entries(m) IF e.key NOT IN keys]);
    CREATE OR REPLACE MACRO texts(j) AS coalesce(json_transform(j, '["VARCHAR"]'), []);
"""
_MAKER = "STRUCT(recipe STRUCT(name VARCHAR, hash VARCHAR), model STRUCT(name VARCHAR, revision VARCHAR))"
_KEYS = {
    **{"schema_version": "JSON", "job_id": "VARCHAR", "url": "VARCHAR", "start_frame": "BIGINT", "end_frame": "BIGINT"},
    "error": {"code": "VARCHAR", "message": "VARCHAR"},
    "details": {
        "recipe": {"name": "VARCHAR", "hash": "VARCHAR"},
        "model": {"name": "VARCHAR", "revision": "VARCHAR"},
        "frames": {"width": "BIGINT"},
        "skipped": "VARCHAR",
        "labelled_at": "VARCHAR",
        "origin": f"MAP(VARCHAR, {_MAKER})",
    },
}
_RESERVED = literal(sorted(RESERVED_NAMES))
# The keys of `details` that go with a task's answer, with its claims, and with the frames that the model saw.
_OF_ANSWER = ("confidence", "origin")
_OF_CLAIMS = ("claims",)
_OF_FRAMES = ("frames", "video", "measurements", "windows")
_BY_TASK = (*_OF_ANSWER, *_OF_CLAIMS)
_NEWEST_FIRST = "ms DESC, place DESC, position DESC"


def with_keys(rows: str) -> str:
    """From `position`, `place`, `ms` and `doc`. `ms` is the record's time, else that of the labelling.

    `place` is the offset or the line, and breaks a tie. `code` is a failure's, and null for a result.
    """
    return f"""
        SELECT position, place, coalesce(ms, epoch_ms(TRY_CAST(k.details.labelled_at AS TIMESTAMPTZ)), 0) AS ms,
            k.job_id, k.url, k.start_frame, k.end_frame, k.error.code, nullif(k.details.skipped, '') AS skipped,
            k.details.recipe.name AS recipe, k.details.recipe.hash AS recipe_hash,
            k.details.model.name AS model, k.details.model.revision,
            list_distinct(map_values(k.details.origin)) AS origins,
            k.job_id IS NOT NULL AND coalesce(k.schema_version::VARCHAR, '1') = '1' AND (
                (k.error.code = k.error.message) IS NOT NULL
                OR (k.start_frame | k.end_frame | k.details.frames.width) IS NOT NULL
                AND (k.url || k.details.recipe.name || k.details.recipe.hash || k.details.model.name) IS NOT NULL
            ) AS complete,
            doc
        FROM (SELECT *, TRY(json_transform(doc, {literal(json.dumps(_KEYS))})) AS k FROM {rows})
    """


def define_labels(scratch: Scratch, name: str, outcomes: str, *, history: bool = False, merge: bool = True) -> int:
    """Makes the view `name` over a table of outcomes, with the same columns. Returns how many of them it lacks.

    It has a row for each job id or, with `history`, for each id, recipe and model. A failure stands only for a job
    without a result. A merged row has the `position` of its newest result. Without `merge`, for a reader that
    needs no answers, that result stands in for it.
    """
    clip = "job_id, recipe_hash, model, revision" if history else "job_id"
    repeated = f"""(
        FROM {outcomes} SEMI JOIN (SELECT job_id FROM {outcomes} GROUP BY job_id HAVING count(*) > 1) USING (job_id)
    )"""
    scratch.append(f"{name}_repeats", _holdings(repeated))
    scratch.table(f"{name}_parts", _current_parts(f"{name}_repeats", clip))
    untouched = f"(FROM {name}_parts WHERE {'parts' if merge else 'part'} = 1)"
    scratch.table(f"{name}_replaced", f"SELECT position FROM {name}_repeats ANTI JOIN {untouched} USING (position)")
    merged = ""
    if merge and (most := scratch.one(f"SELECT max(parts) FROM {name}_parts")[0] or 0) > 1:
        scratch.append(f"{name}_pieces", _pieces(outcomes, f"{name}_parts"))
        scratch.append(f"{name}_merged", with_keys(f"({_merged(f'{name}_pieces', most)})"))
        merged = f"UNION ALL BY NAME FROM {name}_merged"
    scratch.view(name, f"FROM {outcomes} ANTI JOIN {name}_replaced USING (position) {merged}")
    return int(scratch.one(f"SELECT (SELECT count(*) FROM {name}_repeats) - (SELECT count(*) FROM {name}_parts)")[0])


def _holdings(rows: str) -> str:
    """What each outcome holds, and so takes from older ones. A name with a dot is no task's.

    A null is no answer. An answer replaces the claims of the one before, and so does a check that repeats no answer.
    """
    return f"""
        SELECT * EXCLUDE (answers, seen), list_sort(list_distinct(
            answers || ['claims.' || task FOR task IN answers || coalesce(json_keys(seen[1]), [])]
            || if(seen[2] IS NULL, [], ['details.frames']) || ['details.rest']
        )) AS holds
        FROM (
            SELECT position, place, ms, job_id, code, recipe_hash, model, revision,
                start_frame || '-' || end_frame || ' ' || url AS footage,
                [
                    pair[1] FOR pair IN list_zip(json_keys(doc), json_type(doc, '$.*'))
                    IF pair[2] <> 'NULL' AND pair[1] NOT IN {_RESERVED} AND code IS NULL
                ] AS answers,
                json_extract(doc, ['$.details.claims', '$.details.frames.indices[0]']) AS seen
            FROM {rows}
        )
    """


def _current_parts(repeats: str, clip: str) -> str:
    """The outcomes that still hold something, with what that is. `part` counts a row's parts, from the newest."""
    newest_first = f"PARTITION BY {clip} ORDER BY {_NEWEST_FIRST}"
    return f"""
        WITH counting AS (
            FROM {repeats} WHERE code IS NULL
            UNION ALL FROM {repeats} ANTI JOIN (SELECT job_id FROM {repeats} WHERE code IS NULL) USING (job_id)
        ), of_the_newest_clip AS (
            FROM counting
            QUALIFY footage IS NOT DISTINCT FROM first(footage) OVER ({newest_first})
                AND row_number() OVER (PARTITION BY {clip}, footage, holds ORDER BY {_NEWEST_FIRST}) = 1
        ), won AS (
            SELECT position, newest, age, [held FOR held IN holds IF held NOT IN coalesce(taken, [])] AS won FROM (
                SELECT position, holds, first(position) OVER w AS newest, row_number() OVER w AS age,
                    flatten(list(holds) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) AS taken
                FROM of_the_newest_clip WINDOW w AS ({newest_first})
            )
        )
        SELECT position, newest, won, row_number() OVER w AS part,
            count(*) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) AS parts
        FROM won WHERE won <> [] WINDOW w AS (PARTITION BY newest ORDER BY age)
    """


def _pieces(outcomes: str, parts: str) -> str:
    """What each part gives to its row, as JSON objects to be laid over each other.

    A result without `details.answer_flags` does not say whose a flag is, so it goes with each task that could have it.
    """
    by_task = [
        f"map_only(fields(details['{key}']), {'checked' if key in _OF_CLAIMS else 'won'}) AS {key}" for key in _BY_TASK
    ]
    text_flags = literal([Flag.SHORT_ANSWER, Flag.REPETITIVE_ANSWER, Flag.COPIED_PROMPT])
    return f"""
        WITH opened AS (
            SELECT newest, part, place, ms, won, fields(doc) AS top, fields(top['details']) AS details,
                [held[8:] FOR held IN won IF starts_with(held, 'claims.')] AS checked,
                texts(details['flags']) AS flags, map_without(top, {_RESERVED}) AS answers
            FROM {outcomes} JOIN (FROM {parts} WHERE parts > 1) USING (position)
        ), flagged AS (
            SELECT *, CASE WHEN flags = [] THEN [] WHEN 'answer_flags' IN details THEN flatten([
                [{{'task': e.key, 'flag': flag}} FOR flag IN texts(e.value)]
                FOR e IN map_entries(fields(details['answer_flags']))
            ]) ELSE flatten([
                [{{'task': e.key, 'flag': flag}} FOR flag IN flags IF flag = '{Flag.RETRIED}'
                    OR flag = '{Flag.UNSUPPORTED_CLAIM}' AND e.key IN fields(details['claims'])
                    OR flag IN {text_flags} AND json_type(e.value) = 'VARCHAR'
                ] FOR e IN map_entries(answers)
            ]) END AS owned FROM opened
        )
        SELECT newest, part, place, ms,
            CASE WHEN part = 1 THEN map_without(map_only(top, {_RESERVED}), ['metadata', 'details']) END AS head,
            fields(top['metadata']) AS metadata,
            map_from_entries([e FOR e IN map_entries(answers) IF e.value IS NULL]) AS blanks,
            map_only(answers, won) AS answers,
            CASE WHEN part = 1 THEN map_without(details, {literal([*_BY_TASK, "answer_flags"])}) END AS rest,
            CASE WHEN 'details.frames' IN won THEN map_only(details, {literal(_OF_FRAMES)}) END AS seen,
            map_from_entries([
                (task, to_json(map_only(details, ['recipe', 'model', 'labelled_at'])))
                FOR task IN won IF '.' NOT IN task
            ]) AS own_origin,
            {", ".join(by_task)},
            [o FOR o IN owned IF list_contains(if(o.flag = '{Flag.UNSUPPORTED_CLAIM}', checked, won), o.task)]
                AS answer_flags,
            [flag FOR flag IN flags IF flag NOT IN [o.flag FOR o IN owned]] AS clip_flags
        FROM flagged
    """


def _merged(pieces: str, most: int) -> str:
    """Joins, and not an aggregate of lists, since DuckDB can spill only the former to disk."""
    joins = [f"LEFT JOIN (FROM {pieces} WHERE part = {n}) p{n} USING (newest)" for n in range(2, most + 1)]

    def each(*columns: str) -> str:
        return ", ".join(f"p{n}.{column}" for column in columns for n in range(most, 0, -1))

    by_task = [f"'{key}': to_json(map_concat({each(*['own_origin'] * (key == 'origin'), key)}))" for key in _BY_TASK]
    return f"""
        SELECT newest AS position, place, ms, to_json(map_concat(head, answers, MAP {{'details': to_json(map_concat(
            details,
            map_from_entries([e FOR e IN map_entries(by_task) IF e.value::VARCHAR <> '{{}}' OR e.key = 'confidence']),
            MAP {{'flags': to_json(list_sort(list_distinct(clip_flags || [o.flag FOR o IN owned])))}},
            CASE WHEN owned <> [] THEN MAP {{'answer_flags': to_json(map_from_entries([
                (task, list_sort([o.flag FOR o IN owned IF o.task = task]))
                FOR task IN list_sort(list_distinct([o.task FOR o IN owned]))
            ]))}} END
        ))}}))::VARCHAR AS doc
        FROM (
            SELECT newest, p1.place, p1.ms,
                map_concat(p1.head, MAP {{'metadata': nullif(to_json(map_concat({each("metadata")})), '{{}}')}})
                    AS head,
                map_concat({each("blanks", "answers")}) AS answers, map_concat(p1.rest, {each("seen")}) AS details,
                MAP {{{", ".join(by_task)}}} AS by_task,
                list_concat({each("answer_flags")}) AS owned, list_concat({each("clip_flags")}) AS clip_flags
            FROM (FROM {pieces} WHERE part = 1) p1 {" ".join(joins)}
        )
    """
