"""Random weights that cost a GPU what real models do: Qwen3-VL-8B, one rank of the 235B, and a hybrid."""

import itertools
import json
import pydoc_data.topics
import string
from dataclasses import replace

from tokenizers import ByteLevelBPETokenizer

from clipmill.clip import Token
from clipmill.recipes import load_recipe
from devtools import tiny_qwen

_VOCABULARY = 151936
_TEXT = {
    "vocab_size": _VOCABULARY,
    "num_hidden_layers": 36,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
_VISION = {
    "depth": 27,
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "num_heads": 16,
    "out_hidden_size": 4096,
    "deepstack_visual_indexes": [8, 16, 24],
}
# What each of four GPUs holds of Qwen3-VL-235B-A22B-Instruct-FP8: a quarter of the heads and of each expert.
_RANK_TEXT = {
    **_TEXT,
    "num_hidden_layers": 94,
    "num_attention_heads": 16,
    "num_key_value_heads": 1,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 384,
    "norm_topk_prob": True,
}
_RANK_VISION = {**_VISION, "depth": 7, "deepstack_visual_indexes": [2, 4, 6]}
_RANK_LAYER_BYTES = 128 * 3 * 4096 * 384 + 4096 * (2 * 16 + 2) * 128
_EMBEDDING_BYTES = 2 * _VOCABULARY * 4096
# Qwen3.5-35B-A3B-FP8, whose shape Qwen3.6-35B-A3B shares.
_HYBRID_TEXT = {
    "vocab_size": 248320,
    "num_hidden_layers": 40,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 10,
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "attn_output_gate": True,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "mamba_ssm_dtype": "float32",
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
}
_HYBRID_VISION = {**_VISION, "out_hidden_size": 2048, "deepstack_visual_indexes": []}
_HYBRID_UNQUANTISED = (
    "mlp.gate",
    "mlp.shared_expert_gate",
    *(f"linear_attn.{name}" for name in ("conv1d", "in_proj_a", "in_proj_b")),
)
SHAPES = ("8b", "rank", "hybrid")
_CLAIMS = 8
_PROSE = pydoc_data.topics.topics
_TAG = json.dumps({"primary_category": "robot", "sub_tags": {"scenes": "a kitchen", "actions": "lifts a cup"}})


def write_model(folder, shape):
    """Everything but weights. The tokenizer spends about one token on a word, and is padded to the real size."""
    prompts = [task.text for task in load_recipe("default").tasks.values()]
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator([*_PROSE.values(), *prompts * 2, *[" seconds"] * 2], show_progress=False)
    learnt = json.loads(learner.to_str())["model"]
    vocabulary = learnt["vocab"]
    for letters in itertools.product(string.ascii_lowercase, repeat=4):
        if len(vocabulary) < (_HYBRID_TEXT if shape == "hybrid" else _TEXT)["vocab_size"] - 256:
            vocabulary.setdefault("".join(letters), len(vocabulary))
    tokenizer = tiny_qwen.write_processor(folder, vocabulary, [tuple(merge) for merge in learnt["merges"]])
    if shape == "8b":
        config = tiny_qwen.model_config(tokenizer, _TEXT, _VISION, [24, 20, 20])
    elif shape == "hybrid":
        fp8 = _fp8(_HYBRID_TEXT, _HYBRID_VISION, _HYBRID_UNQUANTISED)
        config = tiny_qwen.model_config(tokenizer, _HYBRID_TEXT, _HYBRID_VISION, [11, 11, 10], "Qwen3_5Moe", **fp8)
    else:
        config = _rank(tokenizer)
        sizes = {"metadata": {"total_size": _RANK_TEXT["num_hidden_layers"] * _RANK_LAYER_BYTES + _EMBEDDING_BYTES}}
        (folder / "model.safetensors.index.json").write_text(json.dumps(sizes))
    config.dtype = "bfloat16"
    config.save_pretrained(folder)


def _rank(tokenizer):
    text = {**_RANK_TEXT, "tie_word_embeddings": True}
    fp8 = _fp8(text, _RANK_VISION, ["mlp.gate"])
    return tiny_qwen.model_config(
        tokenizer, text, _RANK_VISION, [24, 20, 20], "Qwen3VLMoe", tie_word_embeddings=True, **fp8
    )


def _fp8(text, vision, unquantised):
    """As in Qwen's checkpoints, the vision tower and these parts of each layer stay in 16 bits."""
    block = ("attn.qkv", "attn.proj", "mlp.linear_fc1", "mlp.linear_fc2")
    mergers = ["merger", *(f"deepstack_merger_list.{at}" for at in range(len(vision["deepstack_visual_indexes"])))]
    ignored = [
        "lm_head",
        *(
            f"model.language_model.layers.{at}.{name}"
            for at in range(text["num_hidden_layers"])
            for name in unquantised
        ),
        *(f"model.visual.blocks.{at}.{name}" for at in range(vision["depth"]) for name in block),
        *(f"model.visual.{merger}.linear_fc{at}" for merger in mergers for at in (1, 2)),
    ]
    method = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    return {"quantization_config": {**method, "ignored_layers": ignored}}


def with_usual_length(request, clip_number):
    """Random weights never stop, so they are cut off: a tag at 50 tokens, and a caption at 120 to 280."""
    if request.top_logprobs:
        return request
    length = 50 if request.json_schema else 120 + clip_number * 61 % 161
    return replace(request, generation=replace(request.generation, max_tokens=length))


def as_if_sensible(answer, request):
    """An answer of about the same length that passes the checks, so that they cost what they would."""
    if answer.finish_reason not in ("stop", "length"):
        return answer
    if request.top_logprobs:
        return replace(answer, text="yes", top_logprobs=(Token("yes", -0.1), Token("no", -2.4)))
    text = _TAG if request.json_schema else _sentences(answer.completion_tokens)
    tokens = tuple(Token(character, -0.01) for character in text) if answer.tokens else ()
    return replace(answer, text=text, finish_reason="stop", tokens=tokens)


def _sentences(tokens):
    words, length = [word for word in _PROSE["objects"].lower().split() if word.isalpha()], tokens // _CLAIMS
    return " ".join(" ".join(words[at * length :][:length]).capitalize() + "." for at in range(_CLAIMS))
