import pytest
from tokenizers import Tokenizer, models

from clipmill.engines import describe_model
from clipmill.engines.markup import answer_alone
from clipmill.engines.tokens import decode
from clipmill.settings.engine import EngineSettings


@pytest.mark.parametrize(
    "text",
    [
        "Let me look… </think> @",
        "<think>\nIt is red.\n</think>\n\n@",
        '<think>It reads "STOP"</think>@',
        "<think></think>Or is it?</think>@",
        "<think>Hm.</think><answer><|begin_of_box|>@<|end_of_box|></answer>",
        "◁think▷Hm.◁/think▷@",
        "[THINK]Hm.[/THINK]@",
        "@<|im_end|>",
        "@<|im_end|>\n<|im_start|>assistant\n<think>More?</think>Thanks!",
        "<|im_start|>assistant\n@<|endoftext|><|endoftext|>",
        "@<end_of_utterance>",
        "@<end_of_turn>\n<eos>",
        "@<｜end▁of▁sentence｜>",
        "<s> @</s><pad>",
        "<|vision_end|>@<|end|>",
    ],
)
@pytest.mark.parametrize("answer", ["A red card lies there.", 'A card reads "GO"', "一张红色的卡片。", '{"a": 1}'])
def test_only_the_answer_is_left(text, answer):
    assert answer_alone(text.replace("@", answer)).strip() == answer


@pytest.mark.parametrize(
    "text",
    [
        'A slide shows "<|im_end|>" and `</think>` in red.',
        "An editor shows <video> and <s>old</s> text, and a < b | c > d.",
        "<answer>42</answer>",
    ],
)
def test_what_a_caption_quotes_stays(text):
    assert answer_alone(text) == text


def test_thoughts_that_never_end_are_no_answer():
    assert answer_alone("<think>Let me look. It is red.") == ""


def test_thoughts_are_left_out_where_their_end_is_a_special_token():
    tokenizer = Tokenizer(models.WordLevel({"hm": 0, "red": 1}, "hm"))
    tokenizer.add_special_tokens(["</think>"])
    text, tokens = decode(tokenizer, [0, 2, 1], [-1, -2, -3])
    assert (text, [token.logprob for token in tokens]) == ("red", [-3])


@pytest.mark.parametrize(
    ("name", "template", "thinks"),
    [
        ("mine", "assistant\n<think>\n", True),
        ("my-thinking", "<think>\n{% if enable_thinking is false %}\n</think>\n{% endif %}", False),
        ("Qwen3-VL-8B-Thinking", None, True),
        ("Qwen3-VL-8B-Instruct", None, False),
    ],
)
def test_the_template_or_else_the_name_tells_a_model_that_always_thinks(tmp_path, name, template, thinks):
    (folder := tmp_path / name).mkdir()
    if template:
        (folder / "chat_template.jinja").write_text(template)
    assert bool(describe_model(EngineSettings(model=str(folder), family="qwen3-vl")).thinking_tokens) is thinks
