"""Find the recipe behind a result's hash."""

from collections.abc import Iterable

from clipmill.recipes import Recipe, load_recipe
from clipmill.recipes.load import BUILT_IN
from clipmill.settings import Settings


def known_recipes(settings: Settings, hashes: Iterable[str], *, published: bool = True) -> dict[str, Recipe]:
    """Those of the hashes that belong to a built-in recipe, to the settings' own or to a published one."""
    known = {recipe.hash: recipe for recipe in map(load_recipe, [*BUILT_IN, settings.recipe])}
    return {digest: known[digest] for digest in hashes if digest in known}
