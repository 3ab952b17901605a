"""Keep embeddings beside the rows and not in their JSON, where they would be nine tenths of every parse.

A row's `details.embedded_by` still says which vectors it has. Those of a Parquet file never become text.
"""

import json
from typing import Any

import pyarrow as pa

from clipmill.scratch import Scratch, identifier, literal

_NUMBERS = r'\[[^"\[\]{}]+\]'


def set_aside(rows: str) -> str:
    """Moves the vectors out of `doc` into the column `vectors`. The rows have the columns of `view.with_keys`."""
    answers = "[{'task': task, 'text': value_of(doc, task)::VARCHAR} FOR task IN map_keys(embedded)]"
    vectors = f"[one FOR one IN {answers} IF regexp_full_match(one.text, {literal(_NUMBERS)})]"
    removal = "('{' || array_to_string([member(one.task, 'null') FOR one IN vectors], ',') || '}')"
    return f"""
        SELECT * REPLACE (CASE WHEN len(vectors) > 0 THEN json_merge_patch(doc, {removal})::VARCHAR ELSE doc END AS doc)
        FROM (SELECT *, CASE WHEN embedded IS NOT NULL THEN {vectors} END AS vectors FROM {rows})
    """


def vector_type(width: int | None) -> Any:
    """Without a width, for vectors that differ in it."""
    return pa.list_(pa.float32(), width or -1)


def vector_columns(schema: Any, *, of_sink: bool) -> list[Any]:
    """The fields of a Parquet file that hold embeddings. Another program may have saved them as plain lists."""
    if of_sink:
        return [field for field in schema if pa.types.is_fixed_size_list(field.type)]
    return [
        field
        for field in schema
        if f"details.embedded_by.{field.name}.name" in schema.names
        and pa.types.is_floating(getattr(field.type, "value_type", pa.null()))
    ]


def vector_column(task: str) -> str:
    """Its name in `StoredVectors.joined`. No task's name has a dot."""
    return identifier(f"vector.{task}")


class StoredVectors:
    """Those of a table of outcomes. `spool` has the columns of `set_aside`."""

    def __init__(self, scratch: Scratch, spool: str) -> None:
        self._scratch, self._spool = scratch, spool
        self._columns: list[tuple[str, str]] = []
        self._parts = "(SELECT 0 AS position, 0 AS newest, []::VARCHAR[] AS won WHERE false)"

    def add_column(self, field: Any, rows: str, column: str, position: str) -> None:
        """The files behind `rows` must stay as they are. `column` and `position` are SQL."""
        width = getattr(field.type, "list_size", f"len({column})")
        values = f"{column}::FLOAT[] AS vector, vector::VARCHAR AS text, {width} AS width"
        self._columns.append((field.name, f"SELECT {position} AS position, {values} FROM {rows}"))

    def follow(self, parts: str) -> None:
        """From now on, a merged row has the vectors that are current. `parts` is the table of `view.define_labels`."""
        self._parts = parts

    def of(self, task: str) -> str:
        """A subquery of each row's `position`, and its `vector`, which may be null, with its `text` and `width`."""
        from_json = f"""
            SELECT position, TRY_CAST(text AS FLOAT[]) AS vector, text,
                strlen(text) - strlen(replace(text, ',', '')) + 1 AS width
            FROM (SELECT position, unnest(vectors, recursive := true) FROM {self._spool}) WHERE task = {literal(task)}
        """
        # A sink keeps a vector in its row's JSON if it does not fit the column, whose cell is then null.
        in_json = f"(SELECT position FROM ({from_json}))"
        columns = [f"FROM ({sql}) ANTI JOIN {in_json} USING (position)" for name, sql in self._columns if name == task]
        parts = f"(SELECT position, newest, list_contains(won, {literal(task)}) AS current FROM {self._parts})"
        return f"""(
            SELECT coalesce(newest, position) AS position, vector, text, width
            FROM ({" UNION ALL ".join([from_json, *columns])}) LEFT JOIN {parts} USING (position)
            WHERE current IS NOT FALSE
        )"""

    def tasks(self, rows: str) -> list[str]:
        """Those for which some row names a vector."""
        named = f"SELECT DISTINCT unnest(map_keys(embedded)) FROM {rows} ORDER BY 1"
        return [task for (task,) in self._scratch.query(named)]

    def width(self, rows: str, task: str) -> int | None:
        """None unless all have the same."""
        named = f"(SELECT position FROM {rows} WHERE map_contains(embedded, {literal(task)}))"
        least, most = self._scratch.one(
            f"SELECT min(width), max(width) FROM {self.of(task)} SEMI JOIN {named} USING (position)"
        )
        return least if least == most else None

    def joined(self, rows: str, tasks: list[str], value: str = "vector") -> str:
        """A subquery of the rows, with a `vector_column` for each task. The vectors stream past on the left."""
        for task in tasks:
            vectors = f"(SELECT position, {value} AS {vector_column(task)} FROM {self.of(task)})"
            rows = f"(FROM {vectors} RIGHT JOIN {rows} USING (position))"
        return rows

    def put_back(self, rows: str) -> str:
        """A subquery of the rows, whose `doc` ends with its vectors."""
        if not (tasks := self.tasks(rows)):
            return rows
        keys = {task: literal(f",{json.dumps(task, ensure_ascii=False)}:") for task in tasks}
        members = ", ".join(f"{key} || {vector_column(task)}" for task, key in keys.items())
        whole = f"coalesce(doc[:-2] || nullif(concat({members}), '') || '}}', doc)"
        return f"(SELECT * REPLACE ({whole} AS doc) FROM {self.joined(rows, tasks, 'text')})"
