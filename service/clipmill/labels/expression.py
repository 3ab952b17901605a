"""Evaluate what a user gives to `--where` and `--per`: a DuckDB expression over the paths of a row."""

import re
from collections.abc import Iterator

import duckdb

from clipmill.errors import ConfigError
from clipmill.labels.shapes import Shape, Steps
from clipmill.labels.stored_vectors import StoredVectors, vector_column
from clipmill.labels.typed import structure, transformed, value_at
from clipmill.nearest import unknown
from clipmill.scratch import Scratch, identifier

_STRING = re.compile(r"'(?:[^']|'')*'")
_STEP = r'"(?:[^"]|"")+"|[^\W\d]\w*'
_PATH = re.compile(rf"(?:{_STEP})(?:\.(?:{_STEP}))*")


def evaluate(
    scratch: Scratch, name: str, table: str, stored: StoredVectors, shape: Shape, flag: str, text: str, kind: str
) -> None:
    """Makes the table `name`, of each row's `position` and the expression's `value`, which has the type `kind`."""
    paths = {".".join(path): path for path in _paths(shape)}
    named = {field: inner for field, inner in shape.items() if field == "job_id" or field.lower() in text.lower()}
    typed = structure(named, text)
    # A Parquet export has a column "tag.primary_category", so that spelling works here too.
    quoted = [
        f"{value_at(path)} AS {identifier(whole)}"
        for whole, path in paths.items()
        if path[1:] and identifier(whole) in text
    ]
    written = [path.replace('"', "") for path in _PATH.findall(_STRING.sub("", text))]
    vectors = [task for task in stored.tasks(table) if task.lower() in map(str.lower, written)]
    cells = ["typed.*", *quoted, *(f"{vector_column(task)} AS {identifier(task)}" for task in vectors)]
    parsed = f"(SELECT position, typed FROM {transformed(table, typed)})"
    rows = f"""SELECT position AS "row.position", {", ".join(cells)} FROM {stored.joined(parsed, vectors)}"""
    try:
        value = duckdb.SQLExpression(text).cast(kind).alias("value")
        scratch.database.sql(rows).select(duckdb.SQLExpression('"row.position"').alias("position"), value).create(name)
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        reason, known = str(error).strip().splitlines()[0], {whole.lower() for whole in (*paths, *vectors)}
        for path in written:
            blamed = any(f'"{step}"' in reason.lower() for step in [path.lower(), *path.lower().split(".")])
            if isinstance(error, duckdb.BinderException) and blamed and path.lower() not in known:
                hint = ". Text goes in single quotes" if "." not in path else ""
                raise ConfigError(f"{flag}: {unknown('path', path, paths)}{hint}") from None
        raise ConfigError(f"{flag} {text[:200]!r}: {reason}") from None


def _paths(shape: Shape, path: Steps = ()) -> Iterator[Steps]:
    for key, inner in shape.items() if isinstance(shape, dict) else ():
        yield (*path, key)
        yield from _paths(inner, (*path, key))
