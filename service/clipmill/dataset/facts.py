"""What the plan needs to know of each row, read in one pass over the labels and checked."""

import json
import os
from collections.abc import Collection
from urllib.parse import unquote

from clipmill.dataset.options import Options
from clipmill.dataset.template import template_of
from clipmill.errors import ConfigError
from clipmill.labels.reading import Labels
from clipmill.labels.shapes import columns
from clipmill.labels.typed import transformed
from clipmill.nearest import unknown
from clipmill.progress import warn
from clipmill.schema.job import RESERVED_NAMES
from clipmill.scratch import Scratch, identifier, literal
from clipmill.storage.source import FILE_URL, origin
from clipmill.video.image.perceptual_hash import BITS

DRAWS = 2**56
_EVENT = {"start_seconds": "DOUBLE", "end_seconds": "DOUBLE", "text": "VARCHAR"}
_DETAILS = {
    "video": {"width": "BIGINT", "height": "BIGINT", "start_seconds": "DOUBLE", "end_seconds": "DOUBLE"},
    "measurements": {"hash": "VARCHAR", "border_share": "DOUBLE"},
    "scores": "MAP(VARCHAR, STRUCT(overlay DOUBLE))",
}
_PLAIN_URL = r"([a-z][a-z0-9]*://|/)?(\w[^/%#]*/)*\w[^/%#]*\w"  # one that `source_name` would leave as it is


def define_clips(labels: Labels, options: Options, without: Collection[str]) -> None:
    """Makes the view `clips`, `without` these jobs. Beside `position`, `job_id`, `url` and `start_frame`, a row has:

    - `source`, and the `draw` from its name or from its value for `--split-by`, which is below DRAWS;
    - `digest`, of the whole row;
    - `event_ids`, what each of its packed clips adds to the job id. With `--events`, a row without any is left out;
    - `footage`, a number that stands for the job and its frames, and what tells the better of two copies.

    The view `packable` has the labels without those jobs.
    """
    scratch = labels.scratch
    scratch.store("unwanted", zip(without), job_id=str)
    scratch.view("packable", f"FROM {labels.name}" + " ANTI JOIN unwanted USING (job_id)" * bool(without))
    scratch.append("facts", _facts("packable", options))
    if options.events:
        _check_events(scratch, labels.tally.chosen - len(without), options.events)
    odd = f"SELECT DISTINCT url FROM facts WHERE url ILIKE 'file:%' OR NOT regexp_full_match(url, '{_PLAIN_URL}')"
    scratch.store("sources", ((url, source_name(url)) for (url,) in scratch.query(odd)), url=str, name=str)
    values = scratch.query("SELECT DISTINCT grouping FROM facts WHERE grouping IS NOT NULL")
    scratch.store("groups", ((value, str(json.loads(value))) for (value,) in values), grouping=str, name=str)
    scratch.view(
        "clips",
        """SELECT facts.*, coalesce(sources.name, url) AS source,
            ('0x' || right(sha256(coalesce(groups.name, source)), 14))::BIGINT AS draw
        FROM facts LEFT JOIN sources USING (url) LEFT JOIN groups USING (grouping)""",
    )
    _check_text(labels, options.wording)
    if options.split_by:
        _check_groups(labels, options.split_by)
    if not options.drop_duplicates:
        _warn_of_repeats(scratch)


def docs_of(labels: Labels, footage: str) -> str:
    """A subquery with the `footage` that a query gives, and the `doc` of each."""
    wanted = f"(SELECT position, footage FROM facts WHERE footage IN ({footage}))"
    return f"(SELECT footage, doc FROM {labels.name} JOIN {wanted} USING (position))"


def timed_tasks(scratch: Scratch) -> list[str]:
    """Of the whole set, since `datasets` needs the same files for each clip. Empty lists alone may be silence."""
    tasks = "SELECT task FROM (SELECT unnest(lists, recursive := true) FROM facts) GROUP BY task"
    return sorted(task for (task,) in scratch.query(f"{tasks} HAVING coalesce(bool_or(timed), true)"))


def source_name(url: str) -> str:
    """One name for the ways to write a file's address."""
    if origin(url):
        return unquote(url.strip().partition("#")[0] if url.lstrip().lower().startswith("http") else url)
    local = FILE_URL.fullmatch(url)
    return os.path.normpath(unquote(local[2]) if local else url)


def _facts(labels: str, options: Options) -> str:
    """`lacks` names what the row would need for its text. `timed` is null for a list that is empty."""
    key, template = options.split_by, template_of(options.wording)
    task = "caption" if template else options.text or "caption"
    if template:
        pointers = ["/" + path.replace("~", "~0").replace("/", "~1").replace(".", "/") for path in template.paths]
        kinds = f"list_zip({literal(template.paths)}, json_type(doc, {literal(pointers)}))"
        lacks = f"[pair[1] FOR pair IN {kinds} IF coalesce(pair[2], 'NULL') = 'NULL'][1]"
    else:
        answer = f"typed.{identifier(task)}::VARCHAR"
        # Two of a row's texts are its job id and its URL.
        other = "false" if options.text else "len([kind FOR kind IN json_type(doc, '$.*') IF kind = 'VARCHAR']) > 2"
        has_text = (
            "false"
            if task in RESERVED_NAMES
            else f"""CASE WHEN starts_with({answer}, '"') THEN {answer} <> '""' ELSE {other} END"""
        )
        lacks = f"CASE WHEN NOT {has_text} THEN {literal(task)} END"
    grouping = f"""nullif(fields(doc -> 'metadata')[{literal(key)}]::VARCHAR, '""')""" if key else "NULL"
    hashed = f"nullif(regexp_extract(typed.details.measurements.hash, '^[0-9a-f]{{{BITS // 4}}}$'), '')"
    lists = f"""[
        {{'task': pair[1], 'timed': {_is_timed("value_of(doc, pair[1])")}}}
        FOR pair IN list_zip(json_keys(doc), json_type(doc, '$.*')) IF pair[2] = 'ARRAY'
    ]"""
    return f"""
        SELECT {lists} AS lists, {_event_ids(options.events) if options.events else "['']"} AS event_ids,
            position, job_id, url, start_frame, end_frame + 1 - start_frame AS frames,
            coalesce(typed.details.video.width * typed.details.video.height, 0) AS pixels,
            typed.details.video.end_seconds - typed.details.video.start_seconds AS seconds,
            typed.details.measurements.border_share AS bars,
            list_max([scores.overlay FOR scores IN map_values(typed.details.scores)]) AS overlay, {hashed} AS hash,
            (md5_number_lower(concat_ws(' ', job_id, url, start_frame, frames, pixels, hash)) >> 1)::BIGINT AS footage,
            {grouping}::VARCHAR AS grouping, {lacks} AS lacks,
            md5_number_lower(doc || if(ends_with(doc, chr(10)), '', chr(10))) AS digest
        FROM {transformed(labels, {task: "JSON", "details": _DETAILS})}
        WHERE len(event_ids) > 0
    """


def _is_timed(answer: str) -> str:
    """`schema.timed.is_timed` in SQL, for a list. It is null for an empty one."""
    keys, numbers = literal(sorted(_EVENT)), "['UBIGINT', 'BIGINT', 'DOUBLE']"
    whole = f"""CASE WHEN json_type(e) = 'OBJECT' THEN list_sort(json_keys(e)) = {keys}
        AND json_type(e, 'text') = 'VARCHAR' AND list_has_all({numbers}, json_type(e, ['start_seconds', 'end_seconds']))
        ELSE false END"""
    # An embedding is a long list, and its first item is enough.
    return f"""CASE WHEN json_type({answer}, '$[0]') <> 'OBJECT' THEN false
        ELSE list_bool_and([{whole} FOR e IN json_extract({answer}, '$[*]')]) END"""


def _event_ids(task: str) -> str:
    """From their times in milliseconds, so that an event keeps its key when others come and go."""
    events = f"json_transform(value_of(doc, {literal(task)}), '{json.dumps([_EVENT])}')"
    ids = f"[printf('-%07.0f-%07.0f', e.start_seconds * 1000, e.end_seconds * 1000) FOR e IN {events}]"
    turn = "len([other FOR other IN ids[:n] IF other = id])"
    unique = f"[[id || coalesce('_' || nullif({turn}, 1), '') FOR id, n IN ids] FOR ids IN [{ids}]][1]"
    return f"CASE WHEN {{'task': {literal(task)}, 'timed': true}} IN lists THEN {unique} END"


def _check_events(scratch: Scratch, rows: int, task: str) -> None:
    without = rows - scratch.one("SELECT count(*) FROM facts")[0]
    if without and without == rows:
        raise ConfigError(f"--events: no result has an event under {task!r}; name a task of `events` or `transcribe`")
    if without:
        warn(f"rows that give no clip, since they have no event under {task!r}: {without:,}")


def _check_text(labels: Labels, text: str | None) -> None:
    lacking = "SELECT lacks, count(*), min(job_id) FROM facts WHERE lacks IS NOT NULL GROUP BY lacks ORDER BY 2 DESC"
    for path, count, job_id in labels.scratch.query(lacking):
        if template_of(text):
            paths = [".".join(steps) for steps, _ in columns(labels.shape())]
            advice = (
                f'leave them out with --where "{path} IS NOT NULL"' if path in paths else unknown("path", path, paths)
            )
            raise ConfigError(f"--text: the job {job_id!r} has no {path}. Clips without it: {count:,}; {advice}")
        if text and count == labels.scratch.one("SELECT count(*) FROM facts")[0]:
            raise ConfigError(
                f"--text: no result has a text under {text!r}; name a task that gives text, or write {{{text}}}"
            )
        warn(f"clips whose text is empty, since they have no such answer: {count:,}")


def _check_groups(labels: Labels, key: str) -> None:
    first = "SELECT min(position) FROM facts WHERE grouping IS NULL"
    keys = f"SELECT job_id, json_keys(doc, 'metadata') FROM {labels.name} WHERE position = ({first})"
    for job_id, there in labels.scratch.query(keys):
        raise ConfigError(
            f"--split-by: the job {job_id!r} has no {key!r} in its metadata "
            f"(keys: {', '.join(there or ()) or 'none'}); name a key that every job has"
        )
    for (source,) in labels.scratch.query("SELECT source FROM clips GROUP BY 1 HAVING min(draw) < max(draw) LIMIT 1"):
        raise ConfigError(f"--split-by: the clips of {source} differ in {key!r}; name a key that they share")


def _warn_of_repeats(scratch: Scratch) -> None:
    """A clip gets another default id when it is submitted with other tasks, or with its range in another unit."""
    repeats = scratch.query("""
        SELECT sum(count(*) - 1) OVER (), min(job_id), max(job_id) FROM clips
        WHERE hash(source, start_frame, frames) IN (
            SELECT hash(source, start_frame, frames) FROM clips GROUP BY 1 HAVING count(*) > 1
        ) GROUP BY source, start_frame, frames HAVING count(*) > 1 ORDER BY 2 LIMIT 1
    """)
    for count, one, other in repeats:
        warn(
            f"clips that hold the very frames of another: {count:,}, such as the jobs {one!r} and {other!r}. "
            "All are packed; --drop-duplicates keeps one of each"
        )
