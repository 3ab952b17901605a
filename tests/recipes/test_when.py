"""What a condition holds for, and which conditions are refused when the recipe is read."""

from pathlib import Path

import pytest
import yaml

from clipmill.errors import ConfigError
from clipmill.recipes import Recipe, load_recipe
from clipmill.recipes.when import Condition, ValuePath
from tests.support.recipes import write_recipe
from tests.support.schemas import published

PERSON = {"type": "object", "properties": {"age": {"type": "integer"}, "seated": {"type": "boolean"}}}
PEOPLE = {"$defs": {"person": PERSON}, "type": "array", "items": {"$ref": "#/$defs/person"}}


def recipe_with(tmp_path, when):
    tasks = {
        "people": {"prompt": "?", "schema": PEOPLE},
        "free": {"prompt": "?", "schema": {"type": "object"}},
        "more": {"prompt": "?", "when": when},
        "last": {"prompt": "?"},
    }
    return write_recipe(tmp_path, extends="verified", tasks=tasks)


@pytest.mark.parametrize(
    ("test", "holds", "fails"),
    [
        ("a", ["a", ["b", "a"]], ["b", None, [], {"a": 1}]),
        (True, [True], [1, "true", False]),
        ([1, 2], [1, 2.0], [True, "1"]),
        ([None], [None], ["a"]),
        ({"not": "a"}, ["b", ["b", "c"], []], ["a", ["b", "a"], None]),
        ({"over": 1, "under": 3}, [2, [0, 2.5]], [1, 3, [0, 4], "2", None]),
        ({"over": 0}, [0.1], [True]),
    ],
)
def test_what_a_condition_holds_for(test, holds, fails):
    condition, path = Condition.model_validate(test), ValuePath.parse("task.key")
    verdicts = [condition.holds(path.values_in({"key": value})) for value in (*holds, *fails)]
    assert verdicts == [True] * len(holds) + [False] * len(fails)


def test_paths_that_an_answer_can_have_are_taken_and_survive_publishing(tmp_path):
    when = {
        "tag.primary_category": ["robot", "ego"],
        "tag.sub_tags.physics_principles": {"not": "Cosmic Physics"},
        "tag.sub_tags.scenes": "any text",
        "people.age": {"over": 17},
        "people.seated": True,
        "free.whatever.it.has": 1,
        "caption": {"not": [None]},
        "from_the_job.key": "a",
        "details.confidence.tag": {"under": 0.6},
        "details.support.caption": {"over": 0.5},
        "details.measurements.motion": {"over": 0.01},
    }
    recipe = load_recipe(path := recipe_with(tmp_path, when))
    again = Recipe.model_validate(recipe.model_dump(mode="json", by_alias=True, exclude_unset=True))
    assert again.hash == recipe.hash != load_recipe(recipe_with(tmp_path, when | {"people.age": {"over": 18}})).hash
    published("recipe").validate(yaml.safe_load(Path(path).read_bytes()))


@pytest.mark.parametrize(
    ("when", "says"),
    [
        ({"tga.primary_category": "robot"}, "unknown task 'tga'; the nearest known one is 'tag'"),
        ({"last": "a"}, "must stand before"),
        ({"tag.category": "robot"}, "unknown key 'category'; the nearest known one is 'primary_category'"),
        ({"tag.primary_category": "robots"}, "unknown value 'robots'; the nearest known one is 'robot'"),
        ({"tag.sub_tags.physics_principles": "Fluid"}, "nearest known one is 'Fluid Properties'"),
        ({"tag": "robot"}, "never like 'robot'"),
        ({"caption.length": 3}, "unknown key 'length'"),
        ({"people.seated": "yes"}, "never like 'yes'"),
        ({"people.ages": 3}, "nearest known one is 'age'"),
        ({"details.confidence.caption": {"under": 0.5}}, "no earlier task 'caption' has `categories`"),
        ({"details.support.old": {"under": 0.5}}, "submit --where"),
        ({"details.confidence.tag": {"under": 60}}, "from 0 to 1"),
        ({"details.confidence.tag": 0.6}, "`over` or `under`"),
        ({"details.measurements.motoin": {"over": 0}}, "nearest known one is 'motion'"),
        ({"details.flags": "retried"}, "give one of details.confidence.TASK"),
        ({"metadata.kind": "a"}, "does not test metadata"),
        ({"people.age": {"over": 9, "under": 3}}, "no number is both"),
        ({"people.age": {"above": 9}}, "unknown key 'above'"),
        ({"people.age": []}, "at least 1"),
    ],
)
def test_a_condition_that_could_never_hold_is_refused(tmp_path, when, says):
    with pytest.raises(ConfigError, match=rf"tasks\.more\.when\..*{says}"):
        load_recipe(recipe_with(tmp_path, when))
