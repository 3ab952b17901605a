"""The hashes and names that users' stored recipes and results depend on."""

from pathlib import Path

import pytest
from pydantic import Field

from clipmill.manifests.columns import ManifestColumns
from clipmill.recipes import Recipe, Task, load_recipe
from clipmill.schema.job import RESERVED_NAMES
from clipmill.schema.result import Result

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ("default", "c7a9f1a7e17a6135"),
        ("economy", "7c280aa6fef20a8a"),
        (str(HERE.parent / "samples" / "recipe-v1.yaml"), "3317f181a2eda665"),
    ],
)
def test_a_released_recipe_keeps_its_hash(recipe, expected):
    loaded = load_recipe(recipe)
    assert all(task.text for task in loaded.tasks.values())  # A cached property that is in use is no key.
    assert loaded.hash == expected


def test_a_new_key_changes_the_hash_only_of_recipes_that_use_it():
    class LaterTask(Task):
        novelty: list[str] = Field(default_factory=list)

    class LaterRecipe(Recipe):
        tasks: dict[str, LaterTask]
        switch: bool = False

    def hash_of(kind, task=None, **keys):
        return kind(name="r", tasks={"caption": {"prompt": "Describe.", **(task or {})}}, **keys).hash

    assert hash_of(LaterRecipe) == hash_of(Recipe)
    assert len({hash_of(Recipe), hash_of(LaterRecipe, switch=True), hash_of(LaterRecipe, {"novelty": ["a"]})}) == 3


def test_the_names_that_no_task_may_have_are_those_of_the_release():
    assert sorted(RESERVED_NAMES) == [
        "details", "end_frame", "end_seconds", "error", "job_id", "metadata", "partial_answers", "run_types",
        "schema_version", "start_frame", "start_seconds", "tasks", "url",
    ]  # fmt: skip
    assert Result.model_fields.keys() <= RESERVED_NAMES, "it would hide a task's answer; put it under `details`"


@pytest.mark.parametrize("name", ["recipe", "recipes", "submission", "priority"])
def test_a_name_that_a_later_job_may_have_stays_free_for_a_task_and_for_a_column(name):
    assert name in Recipe(name="r", tasks={name: {"prompt": "Describe."}}).tasks
    assert ManifestColumns().layout(["url", name]).extras == {name: name}
