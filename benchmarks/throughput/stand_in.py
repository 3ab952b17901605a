"""A model with the shape of Qwen3-VL-8B and random weights, which costs a GPU what the real one does."""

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
_PROSE = pydoc_data.topics.topics
_TAG = json.dumps({"primary_category": "robot", "sub_tags": {"scenes": "a kitchen", "actions": "lifts a cup"}})


def write_model(folder):
    """Everything but weights. The tokenizer spends about one token on a word, and is padded to the real size."""
    prompts = [task.text for task in load_recipe("default").tasks.values()]
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator([*_PROSE.values(), *prompts * 2, *[" seconds"] * 2], show_progress=False)
    learnt = json.loads(learner.to_str())["model"]
    vocabulary = learnt["vocab"]
    for letters in itertools.product(string.ascii_lowercase, repeat=4):
        if len(vocabulary) < _VOCABULARY - 256:
            vocabulary.setdefault("".join(letters), len(vocabulary))
    tokenizer = tiny_qwen.write_processor(folder, vocabulary, [tuple(merge) for merge in learnt["merges"]])
    config = tiny_qwen.model_config(tokenizer, _TEXT, _VISION, [24, 20, 20])
    config.dtype = "bfloat16"
    config.save_pretrained(folder)


def with_usual_length(request, clip_number):
    """Random weights never stop, so they are cut off: a tag at 50 tokens, and a caption at 120 to 280."""
    length = 50 if request.json_schema else 120 + clip_number * 61 % 161
    return replace(request, generation=replace(request.generation, max_tokens=length))


def as_if_sensible(answer, request):
    """An answer of about the same length that passes the checks, so that they cost what they would."""
    if answer.finish_reason not in ("stop", "length"):
        return answer
    text = _TAG if request.json_schema else " ".join(_PROSE["objects"].split()[: answer.completion_tokens])
    tokens = tuple(Token(character, -0.01) for character in text) if answer.tokens else ()
    return replace(answer, text=text, finish_reason="stop", tokens=tokens)
