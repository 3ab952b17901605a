"""Write the chosen rows as one file."""

import base64
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

import duckdb
import pyarrow as pa

from clipmill.errors import ConfigError
from clipmill.labels.reading import Labels, Tally, open_labels
from clipmill.labels.selection import Selection
from clipmill.labels.shapes import JSON, Shape, arrow_field
from clipmill.labels.sink_listing import SINK_STATE
from clipmill.labels.sources import EXPORT_KEY, EXPORT_VERSION
from clipmill.labels.stored_vectors import vector_column, vector_type
from clipmill.labels.typed import nested, table_columns, transformed, value_at
from clipmill.progress import warn
from clipmill.scratch import identifier, literal
from clipmill.settings import Settings
from clipmill.storage.output import Location, locate

# In a table, partial answers go in the same columns as whole ones.
_TABULAR = """
    CASE WHEN code IS NULL THEN doc ELSE '{' || concat_ws(',',
        members(nullif(doc -> '$.partial_answers', 'null')), members(json_merge_patch(doc, '{"partial_answers": null}'))
    ) || '}' END
"""
_FORMULA = r"^([\t\r]|[\s\pZ\x0b\x1c-\x1f\x85]*[=+\-@＝＋－＠])"
# Where commas do not separate, a spreadsheet may also start a cell after a semicolon, a tab or a line break.
_INNER_FORMULA = r'([;\t\r\n])("*(?:[=@]|[+-]\S))'


class ExportFormat(StrEnum):
    PARQUET = "parquet"
    JSONL = "jsonl"
    CSV = "csv"


def export(
    source: str | None,
    out: Location,
    form: ExportFormat,
    settings: Settings,
    selection: Selection,
    *,
    history: bool = False,
    dead_letters: bool = False,
) -> Tally:
    _refuse_a_sinks_folder(out, settings)
    out.check_writable()
    with (
        out.writing() as partial,
        open_labels(source, settings, selection, failures=dead_letters, history=history) as labels,
    ):
        labels.warn_of_a_mix()
        if form is ExportFormat.JSONL:
            # JSON holds a line break only as white space.
            lines = "replace(replace(doc, chr(10), ''), chr(13), '')"
            sql = f"SELECT {lines} FROM {labels.stored.put_back(labels.name)} {labels.order}"
            _copy(labels, sql, partial, out, "FORMAT csv, HEADER false, QUOTE '', ESCAPE ''")
        else:
            _write_table(labels, partial, out, form, dead_letters=dead_letters)
    return labels.tally


def _refuse_a_sinks_folder(out: Location, settings: Settings) -> None:
    """pandas, for one, reads every file in such a folder."""
    folder = str(out) if "://" in str(out) else str(Path(str(out)).resolve())
    while (folder := folder.rpartition("/")[0]) and not folder.endswith("/"):
        markers = {}
        with suppress(ConfigError):  # The credentials may cover only a part of the bucket.
            markers = (locate(folder, settings.sources) / SINK_STATE / "topics").files()
        if markers:
            raise ConfigError(f"{out} is inside a sink's folder, where its rows would count twice; write it elsewhere")


def _write_table(labels: Labels, path: Path, out: Location, form: ExportFormat, *, dead_letters: bool) -> None:
    labels.scratch.view("tabular", f"SELECT * REPLACE ({_TABULAR} AS doc) FROM {labels.name}")
    columns = table_columns(labels.shape("tabular" if dead_letters else None))
    rows, schema = "tabular", pa.schema(arrow_field(*column) for column in columns)
    if form is ExportFormat.CSV:
        for task in labels.embedded:
            warn(f"a CSV file leaves out the vectors of {task!r}; Parquet and JSON Lines keep them")
        cells = [_csv_cell(value_at(steps), kind) for steps, kind in columns]
        names = [name for (name,) in labels.scratch.query(f"SELECT {_no_formula(f'unnest({literal(schema.names)})')}")]
        names[0] = "\ufeff" + names[0]  # Without the byte-order mark, Excel garbles all but ASCII.
        options = r"FORMAT csv, NEW_LINE '\r\n'"
    else:
        cells = [value_at(steps) + "::VARCHAR" * (kind == JSON) for steps, kind in columns]
        for task in labels.embedded:
            cells.append(vector_column(task))
            schema = schema.append(pa.field(task, vector_type(labels.stored.width(labels.name, task))))
        rows, names = labels.stored.joined(rows, labels.embedded), schema.names
        # Arrow's own description of the file says which columns hold JSON.
        arrow = base64.b64encode(schema.with_metadata({EXPORT_KEY: EXPORT_VERSION}).serialize()).decode()
        marks = f"{{'ARROW:schema': '{arrow}', '{EXPORT_KEY.decode()}': '{EXPORT_VERSION.decode()}'}}"
        options = (
            f"FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE_BYTES '64MB', KV_METADATA {marks}"
        )
    selected = ", ".join(f"{cell} AS {identifier(name)}" for cell, name in zip(cells, names, strict=True))
    _copy(labels, f"SELECT {selected} FROM {transformed(rows, nested(columns))} {labels.order}", path, out, options)


def _copy(labels: Labels, sql: str, path: Path, out: Location, options: str) -> None:
    try:
        labels.scratch.database.execute(f"COPY ({sql}) TO ? (USE_TMP_FILE false, {options})", [str(path.absolute())])
    except duckdb.IOException as error:
        if path.name not in str(error):
            raise
        reason = str(error).rpartition(": ")[2].partition('"')[0]
        raise ConfigError(f"cannot write {out}: {reason}") from None


def _csv_cell(value: str, kind: Shape) -> str:
    if isinstance(kind, list):
        items = f"[coalesce(to_json(item)::VARCHAR, 'null') FOR item IN {value}]"
        return _no_formula(f"'[' || array_to_string({items}, ', ') || ']'")
    if kind == "BOOLEAN":
        return f"CASE {value} WHEN true THEN 'True' WHEN false THEN 'False' END"
    return _no_formula(f"{value}::VARCHAR") if kind in ("VARCHAR", JSON) else value


def _no_formula(text: str) -> str:
    """The inner pattern runs twice, since one match may end where the next begins."""
    text = rf"regexp_replace({text}, {literal(_FORMULA)}, '''\1')"
    for _ in range(2):
        text = rf"regexp_replace({text}, {literal(_INNER_FORMULA)}, '\1''\2', 'g')"
    return text
