import json
import sys

import pytest

from clipmill.engines.vllm.cards import Gpu
from clipmill.engines.vllm.memory import Demand
from clipmill.errors import ConfigError
from clipmill.pipeline import gpus
from clipmill.settings import Settings
from clipmill.settings.engine import EngineSettings
from clipmill.video.pool.cores import cpu_processes
from tests.support.nvml import H100, T4, nvml


def shared(monkeypatch, *, cards=(80,) * 4, cores=16, nvdec=None, size=1, **engine):
    """How many processes decode on the CPU and on NVDEC, and the share that vLLM is given."""
    sizes = [int(gib * 2**30) for gib in cards]
    monkeypatch.setattr(gpus, "_cards", lambda: [Gpu("card", "id", (9, 0), size, size) for size in sizes])
    given = Settings(engine={"tensor_parallel_size": size, **engine}, decode={"nvdec_processes": nvdec})
    settings = gpus.share_gpus(given)
    assert gpus.share_gpus(settings) == settings
    share = settings.engine.args.get("gpu_memory_utilization")
    return cpu_processes(settings.decode, cores), settings.decode.nvdec_processes or 0, share


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({"cards": [79.6]}, (12, 0, 0.95)),
        ({"size": 4, "cores": 32}, (24, 0, 0.93)),
        ({"size": 4, "cards": [40] * 4}, (12, 0, 0.86)),
        ({"cores": 1}, (1, 0, 0.95)),
        ({"cards": [24]}, (12, 0, 0.9)),
    ],
)
def test_by_default_only_the_cpu_decodes_and_vllm_gets_all_but_the_headroom(monkeypatch, node, expected):
    assert shared(monkeypatch, **node) == expected


# The default model's encoder gives 4 x 4096 numbers of two bytes for a token: 32 KiB.
@pytest.mark.parametrize(
    ("size", "args", "family", "cache_gib", "communication_gib"),
    [
        (1, {}, "qwen3-vl", 24576 * 32 / 2**20, 0),
        (4, {}, "qwen3-vl", 4 * 12288 * 32 / 2**20, 1),
        (4, {}, "images", 4 * 24576 * 32 / 2**20, 1),
        (4, {"mm-encoder-tp-mode": "weights"}, "qwen3-vl", 24576 * 32 / 2**20, 1),
        (1, {"data_parallel_size": 4}, "qwen3-vl", 24576 * 32 / 2**20, 1),
        (4, {"encoder_cache_size": 32768}, "qwen3-vl", 4 * 32768 * 32 / 2**20, 1),
    ],
)
def test_the_headroom_holds_the_encoders_cache_and_the_buffers_for_communication(
    size, args, family, cache_gib, communication_gib
):
    demand = Demand.of(EngineSettings(tensor_parallel_size=size, args=args), {}, 0)
    assert demand.headroom_bytes(demand.encoder(family, None)) / 2**30 == 3.25 + cache_gib + communication_gib


def test_a_long_clip_needs_more_headroom_unless_the_encoder_is_narrow(monkeypatch, tmp_path):
    assert shared(monkeypatch, max_clip_tokens=65536)[2] == 0.93
    (tmp_path / "config.json").write_text(json.dumps({"vision_config": {"out_hidden_size": 2048}}))
    assert shared(monkeypatch, max_clip_tokens=65536, model=str(tmp_path))[2] == 0.95


@pytest.mark.parametrize(("size", "share"), [(1, 0.872), (4, 0.907)])
def test_decoders_on_nvdec_come_off_vllms_share(monkeypatch, size, share):
    assert shared(monkeypatch, nvdec=10, size=size) == (1, 10, share)


@pytest.mark.parametrize(
    "node", [{"cards": []}, {"kind": "transformers"}, {"args": {"kv_cache_memory_bytes": 1 << 30}}]
)
def test_no_share_is_set_without_cards_or_beside_a_stated_size(monkeypatch, node):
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


def test_decoders_spread_over_data_parallel_ranks(monkeypatch):
    assert shared(monkeypatch, nvdec=7, args={"data_parallel_size": 4}) == (3, 7, 0.924)


def test_the_engine_keeps_room_for_the_recipes_longest_clip(tmp_path):
    (recipe := tmp_path / "long.yaml").write_text(
        "schema_version: 1\nextends: default\nsampling: {max_clip_tokens: 30000}"
    )
    assert gpus.share_gpus(Settings(recipe=str(recipe))).engine.max_clip_tokens == 30000
