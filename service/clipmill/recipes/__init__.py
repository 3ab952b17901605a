"""A recipe says which frames the model sees, what it is asked, and which answers are accepted."""

from clipmill.recipes.load import load_recipe
from clipmill.recipes.recipe import Recipe, Sampling
from clipmill.recipes.task import Task

__all__ = ["Recipe", "Sampling", "Task", "load_recipe"]
