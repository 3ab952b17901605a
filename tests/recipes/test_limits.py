"""What would freeze a worker or fill its memory is matched in linear time, or refused when it is read."""

import json
import re

import pytest

from clipmill.clip import Answer
from clipmill.errors import ConfigError
from clipmill.kafka.client.records import Record
from clipmill.kafka.recipes import PublishedRecipes
from clipmill.recipes import Task, load_recipe
from clipmill.recipes.checks import Rejected
from clipmill.settings.load import load_settings
from tests.support.recipes import write_recipe

NESTED_STARS = "^(a+)+$"
NEAR_MISS = "a" * 40 + "b"


def check(schema, value):
    return Task(prompt="?", schema=schema).kind.check(Answer(json.dumps(value), "stop")).value


def nested(levels, wrap, inner):
    for _ in range(levels):
        inner = wrap(inner)
    return inner


@pytest.mark.parametrize(
    ("schema", "holding"),
    [
        ({"pattern": NESTED_STARS}, str),
        ({"propertyNames": {"pattern": NESTED_STARS}}, lambda text: {text: 1}),
        ({"patternProperties": {NESTED_STARS: {}}, "additionalProperties": False}, lambda text: {text: 1}),
        ({"patternProperties": {NESTED_STARS: {}}, "unevaluatedProperties": False}, lambda text: {text: 1}),
    ],
)
def test_a_pattern_that_would_backtrack_for_days_gives_its_verdict(schema, holding):
    assert check(schema, holding("aaa")) == holding("aaa")
    with pytest.raises(Rejected, match="is off the schema"):
        check(schema, holding(NEAR_MISS))


def doubling(levels):
    parts = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"} for _ in range(2)]} for n in range(levels)}
    return {"$defs": parts | {f"d{levels}": {"type": "string"}}, "$ref": "#/$defs/d0"}


@pytest.mark.parametrize(
    ("schema", "says"),
    [
        ({"properties": {"a": {"pattern": "^(?!x)"}}}, r"\$.properties.a.pattern: .* without lookaround"),
        ({"pattern": "((a{1000}){1000}){1000}"}, "huge counts"),
        ({"$ref": "#"}, "only leads back to itself"),
        ({"$dynamicAnchor": "a", "$dynamicRef": "#a"}, "only leads back to itself"),
        ({"items": {"$ref": "#/$defs/a"}, "$defs": {"a": {"not": {"$ref": "#/items"}}}}, "only leads back to itself"),
        (doubling(40), "more than 20,000 parts"),
        (nested(150, lambda inner: {"items": inner}, {}), "more than 100 levels"),
        ({"const": nested(150, lambda inner: [inner], 1)}, "more than 100 levels"),
    ],
)
def test_a_schema_past_a_limit_is_refused_in_a_file_and_when_published(tmp_path, schema, says):
    tasks = {"a": {"prompt": "?", "schema": schema}}
    with pytest.raises(ConfigError, match=says):
        load_recipe(write_recipe(tmp_path, tasks=tasks))
    value = json.dumps({"recipe": {"name": "r", "tasks": tasks}}).encode()
    (published := PublishedRecipes()).add(Record("recipes", 0, 0, 0, b"odd", value, []))
    assert re.search(says, published.unreadable["odd"])


def test_a_schema_may_hold_itself_but_an_answer_has_a_depth():
    tree = {"type": "array", "items": {"$ref": "#"}}
    assert check(tree, [[], [[]]]) == [[], [[]]]
    with pytest.raises(Rejected, match="more than 50 levels"):
        check(tree, nested(60, lambda inner: [inner], []))


def aliases(first, holding):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {holding(f'*a{n}')}\n" for n in range(120))


@pytest.mark.parametrize("load", [lambda path: load_recipe(str(path)), load_settings], ids=["recipe", "settings"])
@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("a: " + "[" * 5000 + "]" * 5000, "more than 100 levels"),
        ("a: " + "{a: " * 5000 + "1" + "}" * 5000, "more than 100 levels"),
        ("a: &a [*a]", "more than 100 levels"),
        (aliases("x", lambda alias: f"[{alias}]"), "more than 100 levels"),
        (aliases("x", lambda alias: f"[{alias}, {alias}]"), "more than 2,000,000 characters"),
        (aliases("{k: v}", lambda alias: f"{{<<: [{alias}, {alias}]}}"), "more than 2,000,000 characters"),
    ],
    ids=range(6),
)
def test_a_file_past_a_limit_is_refused_by_line(tmp_path, load, text, says):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ConfigError, match=rf"mine.yaml: line \d+: .*{says}"):
        load(tmp_path / "mine.yaml")


def test_aliases_and_a_large_taxonomy_are_within_the_limits(tmp_path):
    choices = ", ".join(f"species {number}" for number in range(2000))
    categories = "{b: {means: c, sub_tags: {d: {means: e, choices: [" + choices + "]}}}}"
    text = f"tasks:\n  a: &a {{prompt: x, categories: {categories}}}"
    (tmp_path / "mine.yaml").write_text(text + "\n  b: {<<: *a, prompt: y}")
    assert [task.prompt for task in load_recipe(str(tmp_path / "mine.yaml")).tasks.values()] == ["x", "y"]
