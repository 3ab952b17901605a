from clipmill.engines import describe_model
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
