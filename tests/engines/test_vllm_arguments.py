import pytest

from clipmill.engines import describe_model
from clipmill.engines.vllm import gpu_memory
from clipmill.engines.vllm.arguments import engine_arguments
from clipmill.settings.engine import EngineSettings


def arguments(settings):
    return engine_arguments(settings, describe_model(settings), ["max_model_len", "gpu_memory_utilization"])


def test_the_defaults_are_four_gpus_one_video_and_a_prefix_cache():
    expected = {
        "tensor_parallel_size": 4,
        "max_model_len": 16384,
        "limit_mm_per_prompt": {"image": 0, "video": 1},
        "mm_encoder_tp_mode": "data",
        "enable_prefix_caching": True,
    }
    assert expected.items() <= arguments(EngineSettings(family="qwen3-vl")).items()


@pytest.mark.parametrize(
    ("processes", "gpus", "args", "share"),
    [(0, 1, {}, 0.9), (10, 1, {}, 0.815), (10, 4, {}, 0.874), (10, 1, {"gpu-memory-utilization": 0.5}, 0.5)],
)
def test_nvdec_memory_comes_off_vllms_share_unless_the_user_sets_it(monkeypatch, processes, gpus, args, share):
    monkeypatch.setattr(gpu_memory, "_card_bytes", lambda: [80 << 30] * 4)
    settings = EngineSettings(family="qwen3-vl", tensor_parallel_size=gpus, args=args)
    assert arguments(gpu_memory.leaving_room_for_nvdec(settings, processes))["gpu_memory_utilization"] == share
