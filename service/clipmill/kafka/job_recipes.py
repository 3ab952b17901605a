"""The recipe that a producer chooses for its jobs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from clipmill.errors import ConfigError
from clipmill.kafka.recipes import publish_recipe, read_recipes
from clipmill.nearest import unknown
from clipmill.recipes import Recipe, load_recipe
from clipmill.recipes.load import BUILT_IN
from clipmill.schema.job import Job
from clipmill.settings.kafka import KafkaSettings


@dataclass(frozen=True)
class JobRecipe:
    recipe: Recipe
    reference: str
    """What each job says: a built-in recipe's name, or else the hash, whose meaning never changes."""
    from_file: bool = False

    @classmethod
    def find(cls, given: str, settings: KafkaSettings) -> Self:
        """A built-in name, a file, or a published name or hash. Only the last needs the broker."""
        if given in BUILT_IN:
            return cls(load_recipe(given), given)
        if Path(given).is_file() or "/" in given or given.endswith((".yaml", ".yml")):
            recipe = load_recipe(given)
            return cls(recipe, recipe.hash, from_file=True)
        published = read_recipes(settings)
        if (found := published.find(given)) is None:
            names = [*BUILT_IN, *published.by_name, *published.by_hash]
            raise ConfigError(f"{unknown('recipe', given, names)}. It is no file, and neither built in nor published")
        return cls(found, found.hash)

    def publish(self, settings: KafkaSettings) -> None:
        if self.from_file:
            publish_recipe(settings, self.recipe)

    def apply(self, job: Job) -> Job:
        """Raises JobError if the job asks for a task that the recipe lacks, or lacks an answer that it needs."""
        self.recipe.tasks_of(job)
        return job.model_copy(update={"recipe": self.reference})
