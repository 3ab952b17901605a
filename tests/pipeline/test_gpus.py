import json
import sys

import pytest

from clipmill.engines.vllm.cards import Gpu
from clipmill.errors import ConfigError
from clipmill.pipeline import gpus
from clipmill.settings import Settings
from clipmill.video.pool.cores import cpu_processes
from tests.support.nvml import H100, T4, nvml


def shared(monkeypatch, *, cards=(80,) * 4, cores=16, cpu=None, nvdec=None, size=1, recipe="default", **engine):
    """How many processes decode on the CPU and on NVDEC, and the share that vLLM is given."""
    sizes = [int(gib * 2**30) for gib in cards]
    monkeypatch.setattr(gpus, "_cards", lambda: [Gpu("card", "id", (9, 0), size, size) for size in sizes])
    monkeypatch.setattr(gpus, "_has_nvdec", lambda: True)
    monkeypatch.setattr(gpus, "granted_cores", lambda: cores)
    decode = {"processes": cpu, "nvdec_processes": nvdec}
    settings = gpus.share_gpus(Settings(engine={"tensor_parallel_size": size, **engine}, decode=decode, recipe=recipe))
    assert gpus.share_gpus(settings) == settings
    share = settings.engine.args.get("gpu_memory_utilization")
    return cpu_processes(settings.decode, cores), settings.decode.nvdec_processes or 0, share


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({"cards": [79.6]}, (3, 7, 0.895)),
        ({"size": 4, "cores": 32}, (13, 7, 0.934)),
        ({"size": 4, "cores": 48}, (36, 0, 0.95)),
        ({"cores": 8}, (1, 4, 0.919)),
        ({"cores": 1}, (1, 0, 0.95)),
        ({"cpu": 20}, (20, 7, 0.895)),
        ({"cards": [40]}, (7, 3, 0.853)),
        ({"cards": [24]}, (12, 0, 0.9)),
    ],
)
def test_nvdec_makes_up_for_a_lack_of_cores_with_a_small_part_of_each_card(monkeypatch, node, expected):
    assert shared(monkeypatch, **node) == expected


@pytest.mark.parametrize(("size", "share"), [(1, 0.872), (4, 0.927)])
def test_a_stated_number_comes_off_vllms_share(monkeypatch, size, share):
    assert shared(monkeypatch, nvdec=10, size=size) == (1, 10, share)


@pytest.mark.parametrize(
    "node",
    [
        {"cards": []},
        {"kind": "transformers"},
        {"args": {"gpu-memory-utilization": 0.95}},
        {"args": {"kv_cache_memory_bytes": 1 << 30}},
    ],
)
def test_nvdec_stays_off_where_it_is_missing_or_given_no_memory(monkeypatch, node):
    assert shared(monkeypatch, **node) == (12, 0, None)


@pytest.mark.parametrize(("choice", "gib"), [("1", [80]), ("1,0", [80, 15]), ("MIG-0", [])])
def test_only_visible_cards_count(monkeypatch, choice, gib):
    monkeypatch.setitem(sys.modules, "pynvml", nvml([T4, H100], 13000, 1))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", choice)
    assert [card.total_bytes for card in gpus._cards()] == [size << 30 for size in gib]


def test_too_many_for_the_card_are_refused(monkeypatch):
    with pytest.raises(ConfigError, match="nvdec_processes=24"):
        shared(monkeypatch, cards=[16], nvdec=24)


def test_a_user_may_state_both(monkeypatch):
    assert shared(monkeypatch, nvdec=2, args={"gpu_memory_utilization": 0.5}) == (8, 2, 0.5)


def test_memory_that_nvdec_does_not_take_goes_to_vllm(monkeypatch):
    assert shared(monkeypatch, nvdec=0) == (12, 0, 0.95)


def test_a_model_that_fills_its_card_gets_few_decoders_unless_the_recipe_is_cheap(monkeypatch, tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"metadata": {"total_size": 57 << 30}}))
    assert shared(monkeypatch, model=str(tmp_path)) == (7, 3, 0.927)
    assert shared(monkeypatch, model=str(tmp_path), recipe="economy") == (3, 7, 0.895)


def test_decoders_spread_over_data_parallel_ranks(monkeypatch):
    assert shared(monkeypatch, args={"data_parallel_size": 4}) == (3, 7, 0.934)


def test_the_engine_keeps_room_for_the_recipes_longest_clip(tmp_path):
    (recipe := tmp_path / "long.yaml").write_text(
        "schema_version: 1\nextends: default\nsampling: {max_clip_tokens: 30000}"
    )
    assert gpus.share_gpus(Settings(recipe=str(recipe))).engine.max_clip_tokens == 30000
