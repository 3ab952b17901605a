from pathlib import Path

import pytest
import yaml
from structlog.testing import capture_logs

from clipmill.errors import ConfigError, JobError
from clipmill.recipes import Recipe, load_recipe
from clipmill.recipes.load import BUILT_IN
from tests.support.recipes import write_recipe
from tests.support.schemas import published

SAMPLE = str(Path(__file__).parents[1] / "samples" / "recipe-v1.yaml")
CHECKED_SAMPLE = SAMPLE.replace("v1.yaml", "v1-verify.yaml")


def test_the_built_in_recipes_differ_only_in_sampling():
    default, economy = load_recipe("default"), load_recipe("economy")
    assert (default.sampling.fps, default.sampling.max_pair_tokens, default.sampling.max_clip_tokens) == (2, 512, 10240)
    assert (economy.sampling.fps, economy.sampling.min_pair_tokens, economy.sampling.max_pair_tokens) == (1, 64, 256)
    assert (economy.name, economy.tasks) == ("economy", default.tasks)
    assert list(default.tasks["tag"].categories) == ["human", "ego", "robot", "physics", "unsafe", "general"]


def test_a_version_1_recipe_opens_and_keeps_its_hash():
    recipe = load_recipe(SAMPLE)
    assert list(recipe.tasks) == ["caption", "中文", "sport", "count"]
    assert recipe.tasks["caption"].kind.request("", None).generation.logit_bias == {17: -5}
    assert recipe.hash == "3317f181a2eda665"


def test_one_definition_gives_the_prompt_the_constraint_and_the_validator():
    task = load_recipe(SAMPLE).tasks["sport"]
    for word in ("ball", "a ball game", "players", "how many play", "teams", "none"):
        assert word in task.text
    assert [branch["properties"]["primary_category"]["enum"] for branch in task.kind.constraint["anyOf"]] == [
        ["ball"],
        ["injury"],
        ["none"],
    ]
    assert task.kind.validator.is_valid({"primary_category": "none", "sub_tags": {}})
    assert not task.kind.validator.is_valid({"primary_category": "ball", "sub_tags": {}})


def test_the_constraint_leaves_string_lengths_to_the_validator(tmp_path):
    schema = {"type": "object", "properties": {"maxLength": {"type": "string", "maxLength": 3}}}
    task = load_recipe(write_recipe(tmp_path, tasks={"a": {"prompt": "?", "schema": schema}})).tasks["a"]
    assert task.kind.constraint == {"type": "object", "properties": {"maxLength": {"type": "string"}}}
    assert not task.kind.validator.is_valid({"maxLength": "four"})


def test_extending_merges_keys_but_replaces_a_taxonomy(tmp_path):
    tasks = {"caption": {"language": "Chinese"}, "tag": {"categories": {"cat": "a cat", "dog": "a dog"}}}
    recipe = load_recipe(write_recipe(tmp_path, extends="economy", tasks=tasks))
    assert recipe.sampling.fps == 1
    assert recipe.tasks["caption"].text.startswith("Describe this video")
    assert recipe.tasks["caption"].text.endswith("Write your answer in Chinese.")
    assert list(recipe.tasks["tag"].categories) == ["cat", "dog"]
    assert list(load_recipe(write_recipe(tmp_path, extends="default", tasks={"tag": None})).tasks) == ["caption"]


def test_yes_and_no_are_words(tmp_path):
    (tmp_path / "mine.yaml").write_text("tasks: {a: {prompt: x, categories: {yes: it is, no: it is not, On: off}}}")
    assert list(load_recipe(str(tmp_path / "mine.yaml")).tasks["a"].categories) == ["yes", "no", "On"]


def test_the_hash_follows_the_content_and_not_the_name(tmp_path):
    default = load_recipe("default").hash
    assert load_recipe(write_recipe(tmp_path, extends="default", name="other")).hash == default
    assert load_recipe(write_recipe(tmp_path, extends="default", sampling={"fps": 3})).hash != default
    assert load_recipe(write_recipe(tmp_path, extends="default", tasks={"tag": {"prompt": "?"}})).hash != default


def test_a_job_gets_the_tasks_that_its_own_read():
    recipe = load_recipe(SAMPLE)
    assert list(recipe.tasks_for(["中文"])) == ["caption", "中文"]
    with pytest.raises(JobError, match="nearest known one is 'caption'") as caught:
        recipe.tasks_for(["captions"])
    assert caught.value.code == "unknown_task"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("tasks: {a: {promt: x}}", "tasks.a: unknown key 'promt'; the nearest known one is 'prompt'"),
        ("tasks: {url: {prompt: x}}", "tasks.url: a job or a result has a field of this name"),
        ("tasks: {error: {prompt: x}}", "tasks.error: a job or a result has"),
        ("tasks: {a: {prompt: x, reads: [b]}, b: {prompt: x}}", "tasks.a.reads: 'b' must stand before"),
        ("extends: default\ntasks: {a: {prompt: x, reads: [captoin]}}", "tasks.a.reads: unknown task 'captoin'"),
        ("tasks: {a: {given: b, model: judge}}", "give verify.model"),
        ("tasks: {a: {prompt: x, verify: {question: Really}}}", "verify.question"),
        ("extends: mine.yaml", "leads back to this file"),
        ("extends: base.yaml", "there is no file .*base.yaml"),
        ("extends: [default, economy]", "give one"),
        ("tasks: {a: {prompt: x, schema: {type: strnig}}}", r"tasks.a.schema: not a JSON Schema, at \$.type"),
        ("tasks: {a: {prompt: x, schema: {$ref: other.json}}}", "points at nothing inside"),
        ("tasks: {a: {prompt: x, categories: {true: a, 2: b}}}", "put it in quotes"),
        ("tasks: {a: {prompt: x, categories: {b: c}, schema: {}}}", "not both"),
        ("tasks: {a: {prompt: x, generation: {min_tokens: 9, max_tokens: 8}}}", "tasks.a.generation: min_tokens 9"),
        ("extends: default\nsampling: {fps: 0}", "sampling.fps: Input should be greater than 0"),
        ("extends: defualt", "nearest known one is 'default'"),
        ("extends: default\nschema_version: 2", "schema_version"),
        ("", "tasks: Field required"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_reason(tmp_path, text, says):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ConfigError, match=f"mine.yaml: .*{says}"):
        load_recipe(str(tmp_path / "mine.yaml"))


def test_a_file_extends_one_beside_it_and_has_the_hash_of_the_merged_recipe(tmp_path):
    (tmp_path / "shared").mkdir()
    more = {"prompt": "?", "when": {"tag.primary_category": "robot"}}
    write_recipe(tmp_path / "shared", name="base", extends="economy", sampling={"fps": 3}, tasks={"more": more})
    (tmp_path / "shared" / "middle.yaml").write_text("extends: recipe.yaml\nsampling: {min_frames: 2}")
    when = {"details.confidence.tag": {"under": 0.5}}
    own = load_recipe(write_recipe(tmp_path, extends="shared/middle.yaml", tasks={"more": {"when": when}}))
    flat = {"sampling": {"fps": 3, "min_frames": 2}, "tasks": {"more": {"prompt": "?", "when": when}}}
    assert (own.name, own.hash) == ("recipe", load_recipe(write_recipe(tmp_path, extends="economy", **flat)).hash)


def test_the_built_in_recipes_keep_their_hashes():
    assert {name: load_recipe(name).hash for name in ("audit", "default", "economy", "verified")} == {
        "audit": "4624a5655c8a6c83",
        "default": "c7a9f1a7e17a6135",
        "economy": "7c280aa6fef20a8a",
        "verified": "56f85690cebc2618",
    }


def test_a_recipe_in_another_encoding_is_read_or_refused(tmp_path):
    path, text = tmp_path / "mine.yaml", "tasks:\r\n  a:\r\n    prompt: 描述这个视频\r\n"
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.encode(encoding))
        assert load_recipe(str(path)).tasks["a"].text == "描述这个视频"
    path.write_bytes(text.encode("gbk"))
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load_recipe(str(path))


@pytest.mark.parametrize("name", [*BUILT_IN, SAMPLE, CHECKED_SAMPLE])
def test_a_resolved_recipe_survives_json(name):
    recipe = load_recipe(name)
    again = Recipe.model_validate(recipe.model_dump(mode="json", by_alias=True, exclude_none=True))
    assert (again.hash, again.model_dump()) == (recipe.hash, recipe.model_dump())
    published("recipe").validate(yaml.safe_load(Path(BUILT_IN.get(name, name)).read_bytes()))


def test_a_recipe_with_context_and_verification_keeps_its_hash():
    assert load_recipe(CHECKED_SAMPLE).hash == "8e4f928052f6d326"


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ({"verify": {}}, "give a `prompt`"),
        ({"prompt": "?", "categories": {"a": "b"}, "verify": {}}, "for free text"),
        ({"given": "old", "video": True}, "no `reads` or `video`"),
        ({"prompt": "?", "verify": {"threshold": 30}}, "verify.threshold"),
        ({"prompt": "?", "verify": {"unsupported": "delete"}}, "'flag', 'drop' or 'rewrite'"),
    ],
)
def test_what_cannot_be_verified_is_refused(tmp_path, task, reason):
    with pytest.raises(ConfigError, match=reason):
        load_recipe(write_recipe(tmp_path, tasks={"a": task}))


@pytest.mark.parametrize(
    ("prompt", "advice"),
    [
        ("Its title is {title}.", "context: [title]"),
        ("{{ metadata.标题 }}", "context: [标题]"),
        ("Shorten {caption}", "reads: [caption]"),
        ('Reply as {"a": 1}, or {}.', None),
    ],
)
def test_a_placeholder_gets_a_warning(tmp_path, prompt, advice):
    with capture_logs() as logs:
        load_recipe(write_recipe(tmp_path, extends="default", tasks={"more": {"prompt": prompt}}))
    assert [advice in entry["event"] for entry in logs] == ([True] if advice else [])
