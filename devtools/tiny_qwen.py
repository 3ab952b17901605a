"""Build a Qwen3-VL of a few megabytes, with random weights and the real processor: `python -m devtools.tiny_qwen DIR`.

Its answers are nonsense, but they depend on the pixels and the time stamps, and every engine can run it.
There is also a hybrid, with Qwen3.5's architecture.
"""

import hashlib
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from devtools.places import CACHE

END = "<|im_end|>"
END_ID = 258
"""For a `logit_bias` that makes random weights stop. A byte's token has the byte's value as its id."""

# Random weights on a CPU: exact arithmetic, no compiling and little memory.
VLLM_CPU_ARGS = {
    "dtype": "float32",
    "enforce_eager": True,
    "skip_mm_profiling": True,
    "kv_cache_memory_bytes": 256 << 20,
    "max_num_seqs": 16,
}

_SPECIAL = [
    "<|endoftext|>",
    "<|im_start|>",
    END,
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
]
_ADDED = ["<think>", "</think>"]  # as in Qwen's own tokenizer, these are not marked as special

_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% elif part.type == 'video' %}<|vision_start|><|video_pad|><|vision_end|>"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

# As in Qwen3.5's own template, the model thinks unless it is told not to.
_THINKING = "<think>\n{{ '\n</think>\n\n' if enable_thinking is false else '' }}"

_TEXT = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 32,
    "initializer_range": 0.1,
}
_HYBRID_TEXT = {
    **_TEXT,
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "num_key_value_heads": 1,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "mamba_ssm_dtype": "float32",
}
_VISION = {
    "depth": 2,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_heads": 4,
    "out_hidden_size": 128,
    "deepstack_visual_indexes": [0],
    "initializer_range": 0.1,
}


def byte_vocabulary() -> dict[str, int]:
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    return {character: byte for byte, character in sorted(bytes_to_unicode().items())}


def write_processor(folder: Path, vocabulary: dict[str, int], merges: list[tuple[str, str]], *, thinks: bool = False):
    """Qwen3-VL's processor around a byte-level tokenizer, which is returned."""
    import transformers

    tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=merges)
    tokenizer.add_special_tokens({"extra_special_tokens": _SPECIAL, "eos_token": END})
    tokenizer.add_tokens(_ADDED)
    pixels = {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    transformers.Qwen3VLProcessor(
        image_processor=transformers.Qwen2VLImageProcessor(
            size={"shortest_edge": 4096, "longest_edge": 16777216}, **pixels
        ),
        video_processor=transformers.Qwen3VLVideoProcessor(
            size={"shortest_edge": 4096, "longest_edge": 25165824}, **pixels
        ),
        tokenizer=tokenizer,
        chat_template=_TEMPLATE.removesuffix("{% endif %}") + _THINKING * thinks + "{% endif %}",
    ).save_pretrained(folder)
    return tokenizer


def model_config(tokenizer, text: dict, vision: dict, mrope_section: list[int], kind: str = "Qwen3VL", **more):
    """`kind` starts the names of transformers' classes."""
    import transformers

    token = tokenizer.convert_tokens_to_ids
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": mrope_section, "mrope_interleaved": True}
    if "layer_types" in text:
        rope["partial_rotary_factor"] = 2 * sum(mrope_section) / text["head_dim"]
    shared = {"vocab_size": len(tokenizer), "max_position_embeddings": 262144, "eos_token_id": token(END)}
    return getattr(transformers, f"{kind}Config")(
        architectures=[f"{kind}ForConditionalGeneration"],
        text_config={**shared, "rope_parameters": rope, **text},
        vision_config=vision,
        image_token_id=token("<|image_pad|>"),
        video_token_id=token("<|video_pad|>"),
        vision_start_token_id=token("<|vision_start|>"),
        vision_end_token_id=token("<|vision_end|>"),
        **more,
    )


def write(folder: Path, *, hybrid: bool = False) -> None:
    import torch
    from transformers import AutoModelForImageTextToText

    tokenizer = write_processor(folder, byte_vocabulary(), [], thinks=hybrid)
    assert tokenizer.eos_token_id == END_ID
    torch.manual_seed(0)
    if hybrid:
        vision = {**_VISION, "deepstack_visual_indexes": []}
        config = model_config(tokenizer, _HYBRID_TEXT, vision, [3, 3, 2], "Qwen3_5")
    else:
        config = model_config(tokenizer, _TEXT, _VISION, [6, 5, 5])
    model = AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():
        # No answer holds a control token other than the end, so its text shows all that was generated.
        model.lm_head.weight[[index for index in range(256, len(tokenizer)) if index != END_ID]] = 0
        for name, rates in model.named_parameters():
            if name.endswith("A_log"):
                rates.fill_(-7)  # or the recurrent state would forget the video within a few tokens
    model.generation_config.eos_token_id = END_ID
    model.save_pretrained(folder)


def cached(*, hybrid: bool = False) -> Path:
    """Built once for each version of this file and of transformers."""
    digest = hashlib.sha256(Path(__file__).read_bytes() + version("transformers").encode()).hexdigest()[:12]
    folder = CACHE / "models" / f"tiny-{'qwen3.5' if hybrid else 'qwen3-vl'}-{digest}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            write(draft, hybrid=hybrid)
            if not folder.exists():  # another test run may have been quicker
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m devtools.tiny_qwen DIR")
    write(Path(sys.argv[1]))
