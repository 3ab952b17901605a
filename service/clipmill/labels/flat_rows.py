"""The SQL that turns a row of an export, or of a sink's file, back into the JSON of its outcome."""

import json
from typing import Any

from clipmill.labels.shapes import Shape, json_columns
from clipmill.labels.typed import nested
from clipmill.schema.job import RESERVED_NAMES
from clipmill.scratch import literal

# A table does not tell these from absent values, and a worker always writes them.
_ALWAYS = {
    "metadata": "null",
    "details": {
        **dict.fromkeys(("confidence", "usage", "timings"), "{}"),
        **dict.fromkeys(("flags", "windows"), "[]"),
        "source": "null",
        "model": {"revision": "null"},
    },
}


def outcome_json(schema: Any, *, of_sink: bool, has_rest: bool) -> str:
    """The row's columns must be called c0, c1 and so on, since their own names may differ only in case.

    `has_rest` says that a sink's column `rest` holds something, which makes the query slow to plan.
    """
    as_json, names = json_columns(schema), schema.names
    cells = [f"c{n}" if name in as_json else f"to_json(c{n})::VARCHAR" for n, name in enumerate(names)]
    tree = nested((tuple(name.split(".")), cell) for name, cell in zip(names, cells, strict=True))
    if of_sink:
        _, rest = tree.pop("kafka"), tree.pop("rest")
        return _object(tree, _ALWAYS, rest if has_rest else None)
    if "error" not in tree:
        return _object(tree, _ALWAYS)
    # In a table, a failure's partial answers stand in the columns of whole ones.
    failure = {name: cell for name, cell in tree.items() if name in RESERVED_NAMES}
    failure["partial_answers"] = {name: cell for name, cell in tree.items() if name not in failure}
    return (
        f"CASE WHEN {_object(tree['error'], {})} IS NULL THEN {_object(tree, _ALWAYS)} ELSE {_object(failure, {})} END"
    )


def _object(tree: dict[str, Shape], always: dict[str, Any], rest: str | None = None) -> str:
    """Null if it would be empty. `rest` is the JSON in which a sink keeps the values that fit no column here."""
    members = []
    for key in tree | always:
        cell, default = tree.get(key, "NULL"), always.get(key)
        left_over = rest and f"value_of({rest}, {literal(key)})"
        if isinstance(cell, dict):
            cell = _object(cell, default if isinstance(default, dict) else {}, left_over)
        values = [cell, left_over and f"{left_over}::VARCHAR", literal(default) if isinstance(default, str) else None]
        members.append(
            f"{literal(json.dumps(key, ensure_ascii=False) + ':')} || coalesce({', '.join(filter(None, values))})"
        )
    if rest:
        others = f"[key FOR key IN json_keys({rest}) IF key NOT IN {literal(tree | always)}]"
        members.append(f"only_members({rest}, {others})")
    return f"'{{' || nullif(concat_ws(',', {', '.join(members) or 'NULL'}), '') || '}}'"
