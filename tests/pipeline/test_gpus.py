import pytest

from clipmill.pipeline import gpus
from clipmill.settings import Settings


def shared(monkeypatch, *, cards=(80,) * 4, cpu=12, nvdec=None, size=1, **engine):
    """How many processes use NVDEC, and the share that vLLM is given."""
    monkeypatch.setattr(gpus, "_cards_with_nvdec", lambda: [gib << 30 for gib in cards])
    given = Settings(
        engine={"tensor_parallel_size": size, **engine}, decode={"processes": cpu, "nvdec_processes": nvdec}
    )
    settings = gpus.share_gpus(given)
    assert gpus.share_gpus(settings) == settings
    return settings.decode.nvdec_processes or 0, settings.engine.args.get("gpu_memory_utilization")


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({}, (6, 0.845)),
        ({"size": 4, "cpu": 24}, (3, 0.891)),
        ({"size": 4, "cpu": 36}, (0, 0.9)),
        ({"cards": [24]}, (1, 0.869)),
        ({"cards": [8]}, (0, 0.9)),
    ],
)
def test_nvdec_makes_up_for_a_lack_of_cores_with_a_small_part_of_each_card(monkeypatch, node, expected):
    assert shared(monkeypatch, **node) == expected


@pytest.mark.parametrize(("size", "share"), [(1, 0.808), (4, 0.873)])
def test_a_stated_number_comes_off_vllms_share(monkeypatch, size, share):
    assert shared(monkeypatch, nvdec=10, size=size) == (10, share)


@pytest.mark.parametrize(
    "node",
    [
        {"nvdec": 0},
        {"cards": []},
        {"kind": "transformers"},
        {"args": {"gpu-memory-utilization": 0.95}},
        {"args": {"kv_cache_memory_bytes": 1 << 30}},
    ],
)
def test_nvdec_stays_off_where_it_is_unwanted_missing_or_given_no_memory(monkeypatch, node):
    assert shared(monkeypatch, **node) == (0, None)


def test_a_user_may_state_both(monkeypatch):
    assert shared(monkeypatch, nvdec=2, args={"gpu_memory_utilization": 0.5}) == (2, 0.5)
