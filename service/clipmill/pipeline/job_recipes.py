"""The recipes that a job can name without their being published, and how any recipe fits the loaded models."""

from collections.abc import Mapping

from cachetools import LRUCache

from clipmill.engines import Model
from clipmill.errors import Code, ConfigError, JobError, Stage
from clipmill.pipeline.budget import planner_for
from clipmill.recipes import Recipe, load_recipe
from clipmill.recipes.load import BUILT_IN
from clipmill.settings.engine import MAIN
from clipmill.video.planner import FramePlanner


class JobRecipes:
    def __init__(self, own: Recipe, models: Mapping[str, Model]) -> None:
        """Raises ConfigError unless the pipeline's own recipe fits the models. More of them may be added later."""
        self._models = models
        self._planners = LRUCache[str, FramePlanner](256)
        self._planners[own.hash] = planner_for(own, models.get(MAIN), models)
        # Never by the own recipe's name, which may stand for another file on another worker.
        built_in = [load_recipe(name) for name in BUILT_IN]
        self._known: dict[str | None, Recipe] = {key: each for each in built_in for key in (each.name, each.hash)}
        self._known |= {None: own, own.hash: own}

    def __contains__(self, name: str | None) -> bool:
        return name in self._known

    def named(self, name: str | None) -> Recipe:
        """Raises JobError. A name is never taken for a path."""
        if name not in self._known:
            message = (
                f"the recipe {name!r:.100} is not published, nor one of the built-in {', '.join(BUILT_IN)}; "
                "publish it with `clipmill submit --recipe FILE`"
            )
            raise JobError(Code.UNKNOWN_RECIPE, Stage.PARSE, message)
        return self._known[name]

    def planner(self, recipe: Recipe) -> FramePlanner:
        """Raises JobError if the recipe does not fit the model."""
        if recipe.hash not in self._planners:
            try:
                self._planners[recipe.hash] = planner_for(recipe, self._models.get(MAIN), self._models)
            except ConfigError as error:
                names = ", ".join(model.name for model in self._models.values())
                message = f"the recipe does not fit this worker's model, {names}: {error}"
                raise JobError(Code.UNKNOWN_RECIPE, Stage.PARSE, message) from None
        return self._planners[recipe.hash]
