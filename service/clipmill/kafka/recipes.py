"""Published recipes: a compacted topic, on which each recipe stands under its hash."""

import json
from dataclasses import dataclass, field

from pydantic import ValidationError

from clipmill.kafka.client.publisher import Publisher
from clipmill.kafka.client.reader import read_if_present
from clipmill.kafka.client.records import Message, Record
from clipmill.kafka.client.topics import ensure_topics
from clipmill.kafka.dlq.letters import json_object
from clipmill.recipes import Recipe
from clipmill.schema.parse import explain
from clipmill.settings.kafka import KafkaSettings


@dataclass
class PublishedRecipes:
    by_hash: dict[str, Recipe] = field(default_factory=dict)
    by_name: dict[str, Recipe] = field(default_factory=dict)
    """The latest of each name."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why a hash's record is of no use, such as a key that only a later release knows."""

    def find(self, name_or_hash: str) -> Recipe | None:
        return self.by_hash.get(name_or_hash) or self.by_name.get(name_or_hash)

    def add(self, record: Record) -> None:
        """A record counts only if its recipe has the hash that it stands under, so a hash never changes its meaning."""
        key, fields = (record.key or b"").decode(errors="replace"), json_object(record.value)
        try:
            recipe = Recipe.model_validate(fields.get("recipe"))
        except Exception as error:  # A JSON Schema's checks raise what they like, and one record must stop no worker.
            why = explain(error) if isinstance(error, ValidationError) else repr(error)
            self.unreadable[key] = f"this release cannot read it ({why})"
            return
        if recipe.hash != key:
            self.unreadable[key] = f"what is published under it has the hash {recipe.hash}"
            return
        self.by_hash[key] = self.by_name[recipe.name] = recipe


def recipe_message(settings: KafkaSettings, recipe: Recipe) -> Message:
    fields = {"schema_version": 1, "recipe": recipe.model_dump(mode="json", by_alias=True, exclude_unset=True)}
    return Message(settings.recipes_topic, recipe.hash.encode(), json.dumps(fields).encode())


def publish_recipe(settings: KafkaSettings, recipe: Recipe) -> None:
    ensure_topics(settings, settings.recipes_topic)
    with Publisher(settings) as publisher:
        publisher.publish([recipe_message(settings, recipe)])


def read_recipes(settings: KafkaSettings) -> PublishedRecipes:
    published = PublishedRecipes()
    for record in read_if_present(settings, settings.recipes_topic):
        published.add(record)
    return published
