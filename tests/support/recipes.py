"""Recipes written by tests."""

import yaml


def write_recipe(folder, **recipe):
    """The path, as a setting takes it."""
    path = folder / "recipe.yaml"
    path.write_text(yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return str(path)
