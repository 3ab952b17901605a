"""Which recipes and models the rows have something from. A merged row has several."""

from collections import Counter
from typing import NamedTuple

from clipmill.scratch import Scratch

MAKERS = """
    list_sort(list_distinct(list_append([
        {'recipe': o.recipe.name, 'recipe_hash': o.recipe.hash, 'model': o.model.name, 'revision': o.model.revision}
        FOR o IN origins
    ], struct_pack(recipe, recipe_hash, model, revision))))
"""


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


def mix_of(sets: Counter[tuple[Maker, ...]]) -> Counter[Maker]:
    """Each maker's rows; or nothing, if all rows were made alike."""
    shares = (Counter(dict.fromkeys(makers, count)) for makers, count in sets.items() if len(sets) > 1)
    return sum(shares, Counter[Maker]())


def made_by(recipe: str) -> str:
    """The condition that a row has something from the recipe whose name or hash this SQL gives."""
    in_origin = f"list_bool_or([{recipe} IN (o.recipe, o.recipe_hash) FOR o IN {MAKERS}])"
    return f"CASE WHEN origins IS NULL THEN {recipe} IN (recipe, recipe_hash) ELSE {in_origin} END"
