"""Read a recipe by its built-in name or from a file."""

import os
from pathlib import Path
from typing import Any

import structlog
from pydantic import ValidationError

from clipmill.errors import ConfigError
from clipmill.nearest import unknown
from clipmill.recipes.recipe import Recipe
from clipmill.schema.parse import explain
from clipmill.settings.yaml_file import MOST_LEVELS, read_yaml

log = structlog.get_logger()

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def load_recipe(name_or_path: str) -> Recipe:
    """Raises ConfigError with the file, the key and the reason."""
    path = BUILT_IN.get(name_or_path, Path(name_or_path))
    if not path.exists():
        raise ConfigError(f"recipe {name_or_path!r} is no file, nor one of the built-in {', '.join(BUILT_IN)}")
    try:
        recipe = Recipe.model_validate(_resolved(path))
    except ValidationError as error:
        raise ConfigError(f"{path}: {explain(error)}") from None
    for warning in recipe.warnings:
        log.warning(warning, recipe=str(path))
    return recipe


def _resolved(path: Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    own = {"name": path.stem, **read_yaml(path, yes_and_no_are_words=True)}
    base = own.pop("extends", None)
    if base is None:
        return own
    if not isinstance(base, str):
        raise ConfigError(f"{path}: extends: give one built-in recipe's name, or one file")
    chain, file = (*extended_by, path.resolve()), BUILT_IN.get(base, path.parent / base)
    if not os.path.isfile(file):  # noqa: PTH113  # Path.is_file raises for a long name
        raise ConfigError(f"{path}: extends: there is no file {file}, and {unknown('built-in recipe', base, BUILT_IN)}")
    if file.resolve() in chain or len(chain) == MOST_LEVELS:
        raise ConfigError(f"{path}: extends: {base} leads back to this file, or on through over {MOST_LEVELS} files")
    return _over(_resolved(file, chain), own)


def _over(base: dict[str, Any], own: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    """Mappings merge key by key and null removes a key; a task's taxonomy, schema or `when` is replaced whole."""
    merged = dict(base)
    for key, value in own.items():
        whole = depth == 2 and key in ("categories", "schema", "when")
        if value is None and key in base:
            del merged[key]
        elif isinstance(value, dict) and isinstance(base.get(key), dict) and not whole:
            merged[key] = _over(base[key], value, depth + 1)
        else:
            merged[key] = value
    return merged
