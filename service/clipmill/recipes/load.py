"""Read a recipe by its built-in name or from a file."""

from pathlib import Path
from typing import Any

import structlog
from pydantic import ValidationError

from clipmill.errors import ConfigError
from clipmill.nearest import unknown
from clipmill.recipes.recipe import Recipe
from clipmill.schema.parse import explain
from clipmill.settings.yaml_file import read_yaml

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


def _resolved(path: Path) -> dict[str, Any]:
    own = {"name": path.stem, **read_yaml(path, yes_and_no_are_words=True)}
    base = own.pop("extends", None)
    if base is None:
        return own
    if str(base) not in BUILT_IN:
        raise ConfigError(f"{path}: extends: {unknown('built-in recipe', str(base), BUILT_IN)}")
    return _over(_resolved(BUILT_IN[base]), own)


def _over(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key and null removes a key; a task's taxonomy or schema is replaced whole."""
    merged = dict(base)
    for key, value in own.items():
        if value is None and key in base:
            del merged[key]
        elif isinstance(value, dict) and isinstance(base.get(key), dict) and key not in ("categories", "schema"):
            merged[key] = _over(base[key], value)
        else:
            merged[key] = value
    return merged
