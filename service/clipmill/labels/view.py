"""The one rule for what is current: a clip's row has the newest answer to each task, from whichever result holds it.

Each outcome is JSON text, `doc`, beside the few columns that the rule needs. Most clips have one result that holds
all that is current, and its text passes through untouched. Only the others are taken apart and merged.
"""

import json
from collections.abc import Iterable

from clipmill.clip import Flag
from clipmill.schema.job import RESERVED_NAMES
from clipmill.scratch import Scratch, literal

# `members` is an object's text without its braces, or null, so that objects can be joined without parsing them again.
MACROS = """
    CREATE OR REPLACE MACRO members(j) AS nullif((j::VARCHAR)[2:-2], '');
    CREATE OR REPLACE MACRO member(key, j) AS to_json(key)::VARCHAR || ':' || j::VARCHAR;
    CREATE OR REPLACE MACRO value_of(j, key) AS json_extract(j, '/' || replace(replace(key, '~', '~0'), '/', '~1'));
    CREATE OR REPLACE MACRO only_members(j, keys) AS
        nullif(array_to_string([member(key, value_of(j, key)) FOR key IN keys], ','), '');
    CREATE OR REPLACE MACRO fields(j) AS coalesce(json_transform(j, '"MAP(VARCHAR, JSON)"'), MAP {});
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
        "embedded_by": "MAP(VARCHAR, STRUCT(name VARCHAR, revision VARCHAR))",
    },
}
_RESERVED = literal(sorted(RESERVED_NAMES))
# The keys of `details` that go with a task's answer, with its claims, and with the frames that the model saw.
_OF_ANSWER = ("confidence", "written_by", "embedded_by", "scores")
_OF_CLAIMS = ("claims", "checked_by")
_OF_FRAMES = ("frames", "video", "measurements", "windows")
_MERGED = (*_OF_ANSWER, *_OF_CLAIMS, "checked_text", "origin", "models", "flags", "answer_flags")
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
            list_distinct(map_values(k.details.origin)) AS origins, k.details.embedded_by AS embedded,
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
    unopened = f"(SELECT * REPLACE ('{{}}' AS doc) FROM {repeated})"  # So only the newest holds anything.
    scratch.append(f"{name}_repeats", _holdings(repeated if merge else unopened))
    scratch.table(f"{name}_stale", _stale_checks(f"{name}_repeats", outcomes))
    scratch.table(f"{name}_parts", _current_parts(f"{name}_repeats", f"{name}_stale", clip))
    untouched = f"(FROM {name}_parts WHERE parts = 1)"
    scratch.table(f"{name}_replaced", f"SELECT position FROM {name}_repeats ANTI JOIN {untouched} USING (position)")
    merged = ""
    if (most := scratch.one(f"SELECT max(parts) FROM {name}_parts")[0] or 0) > 1:
        scratch.append(f"{name}_pieces", _pieces(outcomes, f"{name}_parts"))
        scratch.append(f"{name}_merged", with_keys(f"({_merged(f'{name}_pieces', most)})"))
        merged = f"UNION ALL BY NAME FROM {name}_merged"
    scratch.view(name, f"FROM {outcomes} ANTI JOIN {name}_replaced USING (position) {merged}")
    return int(scratch.one(f"SELECT (SELECT count(*) FROM {name}_repeats) - (SELECT count(*) FROM {name}_parts)")[0])


def _holdings(rows: str) -> str:
    """What each outcome holds, and so takes from older ones. A name with a dot is no task's.

    A null is no answer. An answer replaces the claims of the one before, and so does a check that repeats no answer.
    A vector is not in `doc`, so `details.embedded_by` stands for it.
    `prompted` tells frames that a model wrote about from those that were only embedded.
    """
    return f"""
        SELECT * EXCLUDE (pairs, seen), [pair[1] FOR pair IN pairs IF pair[2] = 'NULL'] AS blanks,
            list_concat([pair[1] FOR pair IN pairs IF pair[2] <> 'NULL'], [
                task FOR task IN json_keys(seen[4]) IF task NOT IN [pair[1] FOR pair IN pairs]
            ]) AS answers, seen[3]::VARCHAR AS checked_text,
            list_concat(
                answers, ['claims.' || task FOR task IN list_concat(answers, json_keys(seen[1]))],
                if(seen[2] IS NULL, ['details.rest'], ['details.rest', 'details.frames'])
            ) AS holds,
            seen[2] IS NOT NULL AND [sign FOR sign IN seen[5:] IF sign::VARCHAR NOT IN ('0', 'null', '{{}}')] <> []
                AS prompted
        FROM (
            SELECT position, place, ms, job_id, code, recipe_hash, model, revision, skipped,
                start_frame || '-' || end_frame || ' ' || url AS footage,
                [
                    pair FOR pair IN list_zip(json_keys(doc), json_type(doc, '$.*'))
                    IF pair[1] NOT IN {_RESERVED} AND code IS NULL
                ] AS pairs,
                json_extract(doc, [
                    '$.details.checked_by', '$.details.frames.indices[0]', '$.details.checked_text',
                    '$.details.embedded_by', '$.details.usage.prompt_tokens', '$.details.origin',
                    '$.details.windows[0].answers'
                ]) AS seen
            FROM {rows}
        )
    """


def _stale_checks(repeats: str, outcomes: str) -> str:
    """The claims of a text that is not the newest answer, as when an old export was sent to be checked."""
    # As `schema.timed.as_lines` writes them.
    events = """json_transform(answer, '[{"start_seconds": "DOUBLE", "end_seconds": "DOUBLE", "text": "VARCHAR"}]')"""
    line = "printf('%.0f %.0f %s', floor(e.start_seconds * 1000), floor(e.end_seconds * 1000), e.text)"
    lines = f"coalesce(array_to_string([{line} || chr(10) FOR e IN {events}], ''), '')"
    return f"""
        WITH checks AS (
            SELECT position, job_id, checked_text, unnest(json_keys(checked_text)) AS task
            FROM {repeats} WHERE checked_text IS NOT NULL
        ), writers AS (
            SELECT job_id, task, arg_max(position, (ms, place, position)) AS position
            FROM (SELECT *, unnest(answers) AS task FROM {repeats}) SEMI JOIN checks USING (job_id, task) GROUP BY ALL
        ), written AS (
            SELECT job_id, task, value_of(doc, task) AS answer,
                sha256(if(json_type(answer) = 'ARRAY', {lines}, answer ->> '$')) AS digest
            FROM (SELECT position, doc FROM {outcomes} SEMI JOIN writers USING (position)) JOIN writers USING (position)
        )
        SELECT position, list('claims.' || task) AS stale FROM checks JOIN written USING (job_id, task)
        WHERE digest <> (value_of(checked_text, task) ->> '$') GROUP BY position
    """


def _current_parts(repeats: str, stale: str, clip: str) -> str:
    """The outcomes that still hold something, with what that is. `part` counts a row's parts, from the newest."""
    newest_first = f"PARTITION BY {clip} ORDER BY {_NEWEST_FIRST}"
    return f"""
        WITH counting AS (
            FROM {repeats} WHERE code IS NULL
            UNION ALL FROM {repeats} ANTI JOIN (SELECT job_id FROM {repeats} WHERE code IS NULL) USING (job_id)
        ), of_the_newest_clip AS (
            SELECT * REPLACE ([
                held FOR held IN holds IF held NOT IN coalesce(stale, []) AND NOT (yields AND held = 'details.frames')
            ] AS holds)
            FROM (
                SELECT *, bool_or(prompted) OVER (PARTITION BY {clip}, footage) > prompted AND skipped IS NULL AS yields
                FROM counting
            ) LEFT JOIN {stale} USING (position)
            QUALIFY footage IS NOT DISTINCT FROM first(footage) OVER ({newest_first})
                AND row_number() OVER (PARTITION BY {clip}, footage, holds, stale, yields ORDER BY {_NEWEST_FIRST}) = 1
        ), won AS (
            SELECT position, newest, age, blanks, [held FOR held IN holds IF held NOT IN coalesce(taken, [])] AS won
            FROM (
                SELECT position, holds, blanks, first(position) OVER w AS newest, row_number() OVER w AS age,
                    flatten(list(holds) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) AS taken
                FROM of_the_newest_clip WINDOW w AS ({newest_first})
            )
        )
        SELECT position, newest, won, blanks, row_number() OVER w AS part,
            count(*) OVER (PARTITION BY newest) AS parts,
            bool_or(age > 1 AND 'details.frames' IN won) OVER (PARTITION BY newest) AS older_saw
        FROM won WHERE won <> [] WINDOW w AS (PARTITION BY newest ORDER BY age)
    """


def _pieces(outcomes: str, parts: str) -> str:
    """What each part gives to its row.

    A result without `details.answer_flags` does not say whose a flag is, so it goes with each task that could have it.
    """
    # A join that spills writes out all of its left side, so the narrow one comes first.
    merging = f"(FROM {parts} WHERE parts > 1)"
    read = [*_MERGED, "recipe", "model", "labelled_at"]
    paths = literal(["$.metadata", *(f"$.details.{key}" for key in read)])
    tasks = dict.fromkeys(_OF_ANSWER, "answered") | dict.fromkeys(_OF_CLAIMS, "checked")
    by_task = [f"if({key} IS NULL, NULL, only_members({key}, {whose})) AS {key}" for key, whose in tasks.items()]
    text_flags = literal([Flag.SHORT_ANSWER, Flag.REPETITIVE_ANSWER, Flag.COPIED_PROMPT])
    return f"""
        WITH opened AS (
            SELECT newest, part, place, ms, job_id, url, start_frame, end_frame, doc, won, blanks, older_saw,
                [held FOR held IN won IF '.' NOT IN held] AS answered,
                list_distinct([held[8:] FOR held IN won IF starts_with(held, 'claims.')]) AS checked,
                json_extract(doc, {paths}) AS j
            FROM (FROM {outcomes} SEMI JOIN {merging} USING (position)) JOIN {merging} USING (position)
        ), named AS (
            SELECT *, j[1] AS metadata, {", ".join(f"j[{n}] AS {key}" for n, key in enumerate(read, 2))} FROM opened
        ), flagged AS (
            SELECT *, CASE WHEN flags = '[]' THEN [] WHEN answer_flags IS NOT NULL THEN flatten([
                [{{'task': task, 'flag': flag}} FOR flag IN texts(value_of(answer_flags, task))]
                FOR task IN json_keys(answer_flags)
            ]) ELSE flatten([
                [{{'task': task, 'flag': flag}} FOR flag IN texts(flags) IF flag = '{Flag.RETRIED}'
                    OR flag = '{Flag.UNSUPPORTED_CLAIM}' AND value_of(claims, task) IS NOT NULL
                    OR flag IN {text_flags} AND json_type(value_of(doc, task)) = 'VARCHAR'
                ] FOR task IN json_keys(doc) IF task NOT IN {_RESERVED}
            ]) END AS owned FROM named
        )
        SELECT newest, part, place, ms, metadata, models, blanks, answered, only_members(doc, answered) AS answers,
            CASE WHEN part = 1 THEN members(to_json(struct_pack(job_id, url, start_frame, end_frame))) END AS head,
            CASE WHEN part = 1 THEN members(json_merge_patch(doc -> '$.details', if(
                older_saw, {_without((*_MERGED, *_OF_FRAMES))}, {_without(_MERGED)}
            ))) END AS rest,
            CASE WHEN part > 1 AND 'details.frames' IN won THEN only_members(doc -> '$.details', {literal(_OF_FRAMES)})
                END AS seen,
            {", ".join(by_task)},
            nullif(array_to_string([member(task, coalesce(value_of(origin, task)::VARCHAR, '{{' || concat_ws(',',
                member('recipe', recipe), member('labelled_at', labelled_at), member('model', coalesce([
                    m FOR m IN json_extract(models, '$.*') IF (m -> 'name') = value_of(written_by, task)
                ][1], model))
            ) || '}}')) FOR task IN answered], ','), '') AS origin,
            [o FOR o IN owned IF list_contains(if(o.flag = '{Flag.UNSUPPORTED_CLAIM}', checked, answered), o.task)]
                AS answer_flags,
            [flag FOR flag IN texts(flags) IF flag NOT IN [o.flag FOR o IN owned]] AS clip_flags
        FROM flagged
    """


def _without(keys: Iterable[str]) -> str:
    """A JSON merge patch that removes them."""
    return f"{literal(json.dumps(dict.fromkeys(keys)))}::JSON"


def _merged(pieces: str, most: int) -> str:
    """Joins, and not an aggregate of lists, since DuckDB can spill only the former to disk."""
    joins = [f"LEFT JOIN (FROM {pieces} WHERE part = {n}) p{n} USING (newest)" for n in range(2, most + 1)]

    def each(column: str) -> str:
        return ", ".join(column.replace("#", f"p{n}") for n in range(most, 0, -1))

    def joined(key: str) -> str:
        inner = f"concat_ws(',', {each(f'#.{key}')})"
        return f"""'"{key}":{{' || {inner if key == "confidence" else f"nullif({inner}, '')"} || '}}'"""

    return f"""
        SELECT newest AS position, p1.place, p1.ms,
            list_concat({each("#.answer_flags")}) AS owned, list_concat({each("#.answered")}) AS tasks,
            '{{"schema_version":1,' || concat_ws(',', p1.head,
                member('metadata', coalesce(nullif(to_json(map_concat({each("fields(#.metadata)")})), '{{}}'), 'null')),
                {each("#.answers")}, nullif(array_to_string([
                    member(task, 'null') FOR task IN list_distinct(list_concat({each("#.blanks")})) IF task NOT IN tasks
                ], ','), '')
            ) || ',"details":{{' || concat_ws(',', {each("#.seen")}, p1.rest,
                {", ".join(map(joined, (*_OF_ANSWER, *_OF_CLAIMS, "origin")))},
                member('models', nullif(to_json(map_concat({each("fields(#.models)")})), '{{}}')),
                member('flags', to_json(list_sort(list_distinct(
                    list_concat({each("#.clip_flags")}, [o.flag FOR o IN owned])
                )))),
                CASE WHEN owned <> [] THEN member('answer_flags', to_json(map_from_entries([
                    (task, list_sort([o.flag FOR o IN owned IF o.task = task]))
                    FOR task IN list_sort(list_distinct([o.task FOR o IN owned]))
                ]))) END
            ) || '}}}}' AS doc
        FROM (FROM {pieces} WHERE part = 1) p1 {" ".join(joins)}
    """
