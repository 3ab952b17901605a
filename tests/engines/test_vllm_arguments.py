import pytest

from clipmill.engines import describe_model
from clipmill.engines.vllm.arguments import engine_arguments
from clipmill.engines.vllm.memory import Demand
from clipmill.settings.engine import EngineSettings


def arguments(settings, **config):
    return engine_arguments(settings, describe_model(settings), ["tensor_parallel_size", *settings.args], config)


def test_the_defaults_are_four_gpus_and_a_prefix_cache():
    expected = {
        "tensor_parallel_size": 4,
        "max_model_len": 16384,
        "mm_encoder_tp_mode": "data",
        "enable_prefix_caching": True,
    }
    assert expected.items() <= arguments(EngineSettings(family="qwen3-vl")).items()


@pytest.mark.parametrize(("step", "largest"), [(1024, 1024), (4096, 4096), (16384, 8704)])
def test_the_graphs_follow_a_users_step(step, largest):
    ours = arguments(EngineSettings(family="qwen3-vl", args={"max_num_batched_tokens": step}))
    assert max(ours["compilation_config"]["cudagraph_capture_sizes"]) == largest


def test_an_fp8_cache_doubles_the_step():
    fp8 = arguments(EngineSettings(family="qwen3-vl", args={"kv_cache_dtype": "fp8"}))
    assert fp8["max_num_batched_tokens"] == max(fp8["compilation_config"]["cudagraph_capture_sizes"]) == 4096


def test_every_step_fits_a_cuda_graph_unless_the_model_or_the_user_needs_large_steps():
    usual = arguments(EngineSettings(family="qwen3-vl"))
    assert usual["max_num_batched_tokens"] == max(usual["compilation_config"]["cudagraph_capture_sizes"])
    hybrid = arguments(EngineSettings(family="qwen3-vl"), text_config={"layer_types": ["linear_attention"]})
    whole = arguments(EngineSettings(family="qwen3-vl", args={"enable_chunked_prefill": False}))
    assert hybrid["max_num_batched_tokens"] == max(hybrid["compilation_config"]["cudagraph_capture_sizes"])
    assert whole["max_num_batched_tokens"] == 16384


HYBRID = {"num_attention_heads": 16, "head_dim": 256, "hidden_size": 2048, "layer_types": ["linear_attention"]}
DENSE = {"num_attention_heads": 32, "hidden_size": 4096}
SPLITS = "flash_attn_max_num_splits_for_cuda_graph"


@pytest.mark.parametrize(
    ("config", "args", "splits"),
    [
        ({"num_attention_heads": 64, "head_dim": 128}, {"tensor_parallel_size": 4}, 32),  # the default model
        (HYBRID, {}, 4),  # with 32, it ran out of memory
        (HYBRID, {"max_num_batched_tokens": 32768}, 4),
        (HYBRID | {"num_attention_heads": 128}, {}, 1),
        (DENSE, {}, 18),
        (DENSE, {"kv_cache_dtype": "fp8"}, 9),
        (DENSE, {"attention_config": {SPLITS: 64}}, 64),
    ],
)
def test_attention_is_split_only_so_often_that_its_buffers_fit_the_headroom(config, args, splits):
    settings = EngineSettings(family="qwen3-vl", tensor_parallel_size=1, args=args)
    assert arguments(settings, text_config=config)["attention_config"] == {SPLITS: splits}


def test_a_users_other_choices_for_attention_stay():
    settings = EngineSettings(family="qwen3-vl", args={"attention-config": {"backend": "FLASHINFER"}})
    ours = engine_arguments(settings, describe_model(settings), ["tensor_parallel_size", "attention_config"], HYBRID)
    assert ours["attention_config"] == {"backend": "FLASHINFER", SPLITS: 16}


def test_only_a_hybrid_with_a_prefix_cache_matches_prefixes_within_a_block():
    hybrid = {"layer_types": ["linear_attention", "full_attention"]}
    assert arguments(EngineSettings(family="qwen3-vl"), **hybrid)["prefix_match_unit"] == 16
    assert "prefix_match_unit" not in arguments(EngineSettings(family="qwen3-vl"))
    uncached = EngineSettings(family="qwen3-vl", args={"enable_prefix_caching": False})
    assert "prefix_match_unit" not in arguments(uncached, **hybrid)


@pytest.mark.parametrize(
    ("args", "family", "revisited", "lengths"),
    [
        ({}, "qwen3-vl", False, [1, 1, 1]),
        ({"tensor_parallel_size": 1}, "qwen3-vl", False, [3]),
        ({"tensor_parallel_size": 1}, "qwen3-vl", True, [2, 1]),
        ({"mm_encoder_tp_mode": "weights"}, "qwen3-vl", False, [3]),
        ({"video_pruning_rate": 0.5}, "qwen3-vl", True, [3]),
        ({"limit_mm_per_prompt": {"video": 1}}, "qwen3-vl", True, [3]),
        ({}, "qwen2.5-vl", True, [3]),
    ],
)
def test_a_video_is_cut_into_parts_only_where_that_helps_and_changes_no_token(args, family, revisited, lengths):
    plan = Demand.of(EngineSettings(args=args), {}, 0).encoder(family, None)
    assert [*map(len, plan.parts(3, revisited=revisited))] == lengths
