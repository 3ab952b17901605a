"""Which recipes and models the rows have something from. A merged row has several."""

from collections import Counter
from typing import NamedTuple

from clipmill.schema.job import RESERVED_NAMES
from clipmill.scratch import Scratch, literal

MAKERS = """
    list_sort(list_distinct(list_append([
        {'recipe': o.recipe.name, 'recipe_hash': o.recipe.hash, 'model': o.model.name, 'revision': o.model.revision}
        FOR o IN origins
    ], struct_pack(recipe, recipe_hash, model, revision))))
"""
# Each answer's task and maker. Only a merged row has `origin`, a null is no answer, and a vector is not in `doc`.
_ANSWERS = f"""[
    list_prepend(task, coalesce(
        value_of(doc -> '$.details.origin', task)
            ->> ['$.recipe.name', '$.recipe.hash', '$.model.name', '$.model.revision'],
        [recipe, recipe_hash] || coalesce([
            m ->> ['$.name', '$.revision'] FOR m IN json_extract(doc, '$.details.models.*')
            IF (m -> 'name') = value_of(doc -> '$.details.written_by', task)
        ][1], [model, revision])
    ))
    FOR task IN list_concat(map_keys(embedded), [
        pair[1] FOR pair IN list_zip(json_keys(doc), json_type(doc, '$.*'))
        IF pair[1] NOT IN {literal(sorted(RESERVED_NAMES))} AND pair[2] <> 'NULL'
    ])
]"""


class Maker(NamedTuple):
    """A recipe with a model."""

    recipe: str
    recipe_hash: str
    model: str
    revision: str | None

    def __str__(self) -> str:
        model = f"{self.model}@{self.revision[:8]}" if self.revision else self.model
        return f"{self.recipe} ({self.recipe_hash}) on {model}"


def makers_of(scratch: Scratch, rows: str) -> Counter[tuple[Maker, ...]]:
    """How many results each set of makers has made."""
    columns = "recipe, recipe_hash, model, revision, origins"
    distinct = f"SELECT {columns}, count(*) AS n FROM {rows} WHERE code IS NULL GROUP BY ALL"
    found = scratch.query(f"SELECT {MAKERS}, sum(n) FROM ({distinct}) GROUP BY ALL ORDER BY ALL")
    return Counter({tuple(Maker(**made) for made in makers): count for makers, count in found})


def mix_of(scratch: Scratch, rows: str) -> Counter[Maker]:
    """The rows of each maker that shares a task with another. So a pass that only adds a task is no mix."""
    shares = Counter[Maker]()
    if len(makers_of(scratch, rows)) < 2:  # which opens no row
        return shares
    found = scratch.query(f"SELECT {_ANSWERS}, count(*) FROM {rows} WHERE code IS NULL GROUP BY ALL ORDER BY ALL")
    alike = [([(task, Maker(*made)) for task, *made in answers], count) for answers, count in found]
    makers_by_task = Counter(task for task, _ in {answer for answers, _ in alike for answer in answers})
    for answers, count in alike:
        shares.update({maker: count for task, maker in answers if makers_by_task[task] > 1})
    return shares


def made_by(recipe: str) -> str:
    """The condition that a row has something from the recipe whose name or hash this SQL gives."""
    in_origin = f"list_bool_or([{recipe} IN (o.recipe, o.recipe_hash) FOR o IN {MAKERS}])"
    return f"CASE WHEN origins IS NULL THEN {recipe} IN (recipe, recipe_hash) ELSE {in_origin} END"
