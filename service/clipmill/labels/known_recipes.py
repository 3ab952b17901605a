"""Find the recipe behind a result's hash."""

from collections.abc import Iterable
from contextlib import suppress

from clipmill.errors import ConfigError
from clipmill.kafka.recipes import read_recipes
from clipmill.recipes import Recipe, load_recipe
from clipmill.recipes.load import BUILT_IN
from clipmill.settings import Settings


def local_recipes(settings: Settings) -> list[Recipe]:
    recipes = [load_recipe(name) for name in BUILT_IN]
    with suppress(ConfigError):  # A worker's settings may name a file that only the worker's machine has.
        recipes.append(load_recipe(settings.recipe))
    return recipes


def known_recipes(settings: Settings, hashes: Iterable[str], *, published: bool = True) -> dict[str, Recipe]:
    """Those of the hashes that belong to a built-in recipe, to the settings' own or to a published one."""
    known = {recipe.hash: recipe for recipe in local_recipes(settings)}
    wanted = set(hashes)
    if published and wanted - known.keys():
        known |= read_recipes(settings.kafka).by_hash
    return {digest: known[digest] for digest in wanted & known.keys()}
