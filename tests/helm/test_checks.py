"""What the chart refuses in a recipe, and what it warns of."""

import re

import pytest
import yaml

from clipmill.errors import ConfigError
from clipmill.recipes import load_recipe
from clipmill.recipes.load import BUILT_IN
from tests.support.chart import CHART, EXAMPLES, Refused, helm, render

OWN_NAMES = """\ufeff
extends: default
skip: {motion: {under: 0.1}}
tasks:
  caption: &shared {prompt: Describe it., generation: {logit_bias: {7: 1}}, verify: {}}
  no: {<<: *shared, language: 中文}
  tag: null
  count: {prompt: Count., schema: {type: object, properties: {anything: {type: integer}}}}
  kind: {prompt: Which., categories: {yes: plain, 机器人: {means: a robot, sub_tags: {arm: which, "*": {means: b}}}}}
"""


def warnings(values=None, *arguments):
    text = helm("template", "clipmill", CHART, *arguments, values=values)
    assert all(found["apiVersion"] for found in filter(None, yaml.safe_load_all(text)))
    return re.findall(r"(?m)^# WARNING: (.*)", text)


@pytest.mark.parametrize(
    "path",
    [
        "samplng",
        "sampling.fsp",
        "skip.moton",
        "skip.motion.undr",
        "tasks.caption.promt",
        "tasks.caption.json_schema",
        "tasks.caption.generation.max_token",
        "tasks.caption.checks.atempts",
        "tasks.caption.verify.treshold",
        "tasks.tag.categories.robot.subtags",
        "tasks.tag.categories.robot.sub_tags.arm.choises",
    ],
)
def test_a_key_that_the_worker_would_refuse_is_refused_at_any_depth(path, tmp_path):
    *above, key = path.split(".")
    recipe = {key: {"over": 1}}
    for name in reversed(above):
        recipe = {name: recipe}
    (file := tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"extends": "default", **recipe}))
    with pytest.raises(ConfigError, match=key):
        load_recipe(str(file))
    with pytest.raises(Refused, match=f'{".".join(["recipe", *above])} has the unknown key "{key}"; its keys are '):
        render(None, "--set-file", f"recipe={file}")


def test_what_the_worker_reads_passes_in_silence(tmp_path):
    (own := tmp_path / "own.yaml").write_bytes(OWN_NAMES.replace("\n", "\r\n").encode())
    for file in (own, *BUILT_IN.values()):
        assert load_recipe(str(file)).tasks
        assert warnings(None, "--set-file", f"recipe={file}") == []
    for example in EXAMPLES:
        assert warnings(None, "--values", example) == []


@pytest.mark.parametrize("recipe", ["extends: default\nsampling: {window_seconds: .inf}", "tasks: [\n", "mine.yaml"])
def test_a_recipe_that_helm_cannot_read_is_left_to_the_worker(recipe):
    [warning] = warnings({"recipe": recipe})
    assert warning.startswith("Helm cannot read the recipe, so its keys are not checked")


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicas": 6}, []),
        ({"replicas": 7}, ["replicas is 7"]),
        ({"replicas": 7, "autoscaling": {"enabled": True}}, []),
        ({"autoscaling": {"maxReplicas": 7}, "splitter": {"replicas": 7}}, []),
        ({"autoscaling": {"enabled": True, "maxReplicas": 7}}, ["autoscaling.maxReplicas is 7"]),
        ({"replicas": 9, "splitter": {"enabled": True, "replicas": 7}}, ["replicas is 9", "splitter.replicas is 7"]),
        ({"splitter": {"enabled": True, "autoscaling": {"enabled": True}}}, ["splitter.autoscaling.maxReplicas is 8"]),
        ({"sink": {"enabled": True, "url": "s3://a/b", "replicas": 7}}, []),
    ],
)
def test_more_pods_than_partitions_get_a_warning(values, named):
    found = warnings({"topics": {"partitions": 6}, **values})
    assert [warning.partition(", but topics.partitions is 6")[0] for warning in found] == named


def test_an_install_prints_the_warning_in_its_notes():
    notes = helm("install", "clipmill", CHART, "--dry-run=client", values={"replicas": 25}).partition("NOTES:")[2]
    assert "\n\nWARNING: replicas is 25, but topics.partitions is 24" in notes
