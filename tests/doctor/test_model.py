"""What is wrong with a model's files, or with a recipe for it, is named before the weights are read."""

import os

import pytest
from huggingface_hub import constants as hub

from clipmill.doctor import Level
from clipmill.doctor.model import check_local_model
from clipmill.doctor.weights import check_weights
from clipmill.engines.files import ModelFiles
from clipmill.recipes import load_recipe
from clipmill.settings import Settings
from tests.support.checkpoints import INDEX, SHARDS, write_checkpoint

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 4999999\n"


@pytest.fixture
def folder(tmp_path):
    return write_checkpoint(tmp_path / "model")


def amiss(model, level=Level.ERROR, **args):
    settings = Settings(engine={"kind": "transformers", "model": str(model), "args": args})
    findings = check_local_model(settings, load_recipe("default"))
    return "\n".join(finding.text for finding in findings if finding.level is level)


def test_a_whole_model_passes_with_or_without_an_index(folder):
    assert amiss(folder) == amiss(folder, Level.WARNING) == ""
    (folder / INDEX).unlink()
    (folder / f"._{SHARDS[0]}").write_bytes(b"\0\5\26\7Mac OS X")
    assert "whole" in amiss(folder, Level.OK)


def test_a_real_model_passes(tiny_qwen):
    assert amiss(tiny_qwen) == ""


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda shard: shard.unlink(), "is missing; download"),
        (lambda shard: (shard.unlink(), shard.with_name(INDEX).unlink()), "is missing; download"),
        (lambda shard: (shard.unlink(), shard.symlink_to("gone")), "is missing; download"),
        (lambda shard: shard.write_text(POINTER), "is a Git LFS pointer, not the file itself; run `git lfs pull`"),
        (lambda shard: os.truncate(shard, shard.stat().st_size - 1), "is cut off"),
        (lambda shard: os.truncate(shard, 20), "is cut off"),
        (lambda shard: os.truncate(shard, 0), "is cut off"),
        (lambda shard: shard.write_text('{"version": "1.0", "added_tokens": []}'), "is some other file"),
        (lambda shard: shard.write_bytes(bytes(5000)), "has a damaged header"),
    ],
)
def test_a_damaged_shard_is_named(folder, damage, message):
    damage(folder / SHARDS[1])
    assert f"{SHARDS[1]} {message}" in amiss(folder)
    assert SHARDS[0] not in amiss(folder)


def test_a_clone_without_lfs_gives_one_line(folder):
    for name in SHARDS:
        (folder / name).write_text(POINTER)
    assert amiss(folder).count("git lfs pull") == 1
    (folder / "tokenizer.json").write_text(POINTER)
    assert "tokenizer.json is a Git LFS pointer" in amiss(folder)


def test_a_wrong_path_is_told_the_right_one(folder):
    (folder / "tokenizer.json").write_text("{}")
    assert "is a file; set engine.model to the folder" in amiss(folder / "tokenizer.json")
    assert f"set engine.model to {folder}" in amiss(folder.parent)
    assert "there is no model folder" in amiss(folder / "absent")


def test_weights_are_not_asked_of_a_model_that_loads_none(folder):
    for name in (*SHARDS, INDEX):
        (folder / name).unlink()
    assert "holds no *.safetensors" in amiss(folder)
    assert amiss(folder, load_format="dummy") == ""


@pytest.mark.parametrize(
    ("size", "offline", "level", "message"),
    [
        (1 << 20, False, Level.OK, "the first start downloads"),
        (1 << 60, False, Level.ERROR, "give HF_HOME a larger volume"),
        (1 << 20, True, Level.ERROR, "is missing"),
    ],
)
def test_shards_that_the_hub_will_give_need_only_room(tmp_path, monkeypatch, size, offline, level, message):
    commit = "0" * 40
    snapshot = write_checkpoint(tmp_path / "models--a--b" / "snapshots" / commit, size)
    (snapshot / SHARDS[0]).unlink()
    monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", offline)
    [finding] = check_weights(ModelFiles("a/b", commit, download=False), snapshot)
    assert finding.level is level
    assert message in finding.text


def test_the_recipe_is_held_against_the_context(folder):
    assert "tokens more than the context of 1024" in amiss(folder, max_model_len=1024)
    assert "raise engine.args.max_model_len" in amiss(folder, Level.WARNING, max_model_len=8192)
