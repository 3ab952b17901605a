import json
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clipmill.clip import Request
from clipmill.engines import describe_model
from clipmill.engines.describe import model_files
from clipmill.engines.prompt import Prompter
from clipmill.engines.template import ChatTemplate
from clipmill.families import FAMILIES, fill_last_group, message_content
from clipmill.families.recognise import recognise
from clipmill.settings.engine import EngineSettings
from devtools.tiny_qwen import END_ID
from tests.engines.contract import WORDS, answer_of, logprobs, make_clip

TIMES = st.lists(st.floats(0, 20000), min_size=1, max_size=7, unique=True).map(sorted)
SIDES = st.integers(1, 12)
TEXTS = st.lists(st.text(max_size=20) | st.sampled_from(["<|im_end|>", "<image>", "<", "\n", " ", "机器人"])).map(
    "".join
)


def blank_clip(seconds, width, height):
    clip = make_clip(seconds, duration=seconds[-1] + 0.001)
    return replace(clip, pixels=np.zeros((len(seconds), height, width, 3), np.uint8))


@pytest.fixture(scope="module")
def qwen25(tiny_qwen, tmp_path_factory):
    """Qwen2.5-VL's real processor, with tiny random weights, and the tiny Qwen3-VL's tokenizer and template."""
    import transformers

    folder, tiny = tmp_path_factory.mktemp("qwen25"), transformers.AutoProcessor.from_pretrained(tiny_qwen)
    like = transformers.AutoConfig.from_pretrained(tiny_qwen).to_dict()
    sizes = {"hidden_size": 64, "intermediate_size": 64, "initializer_range": 0.2}
    heads = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 6, 6]}
    tokens = {"vocab_size": len(tiny.tokenizer), "bos_token_id": None, "eos_token_id": END_ID}
    config = transformers.Qwen2_5_VLConfig(
        text_config=sizes | heads | tokens | {"rope_parameters": rope},
        vision_config=sizes | {"depth": 1, "num_heads": 2, "out_hidden_size": 64, "fullatt_block_indexes": [0]},
        **{name: value for name, value in like.items() if name.startswith(("image_", "video_", "vision_start"))},
    )
    transformers.set_seed(0)
    transformers.Qwen2_5_VLForConditionalGeneration(config).save_pretrained(folder)
    transformers.Qwen2_5_VLProcessor(
        image_processor=transformers.Qwen2VLImageProcessor(),
        video_processor=transformers.Qwen2VLVideoProcessor(),
        tokenizer=tiny.tokenizer,
        chat_template=tiny.chat_template,
    ).save_pretrained(folder)
    return folder


MODELS = [("tiny_qwen", None), ("tiny_qwen", "images"), ("qwen25", None), ("qwen25", "images"), ("smolvlm", None)]


@pytest.fixture(scope="module", params=MODELS, ids=str)
def prompter(request):
    model, family = request.param
    return Prompter(EngineSettings(model=str(request.getfixturevalue(model)), family=family))


@settings(deadline=None, max_examples=20)
@given(seconds=TIMES, width=SIDES, height=SIDES, text=TEXTS)
def test_the_estimate_is_never_below_the_real_processors_count(prompter, seconds, width, height, text):
    model = prompter.model
    width, height = width * model.family.patch, height * model.family.patch
    clip = blank_clip(seconds, width, height)
    video = model.family.video_tokens(len(seconds), width, height, clip.duration)
    rest = model.family.template_tokens + model.count_tokens(text)
    alone = prompter.render(Request(text)).tokens
    assert alone <= rest
    # Spare template tokens must not hide a shortfall that grows with the number of frames.
    assert prompter.render(Request(text, clip)).tokens <= video + alone


def test_stamps_are_true_at_uneven_spacing_and_an_odd_count(tiny_qwen):
    prompt = Prompter(EngineSettings(model=str(tiny_qwen))).render(Request("Why?", make_clip((0.1, 0.5, 7.3), 32, 32)))
    pair = "<|vision_start|><|video_pad|><|vision_end|>"
    # As Qwen's own processor has it, with no markers around the whole.
    video = f"<0.3 seconds>{pair}<7.3 seconds>{pair}"
    assert prompt.text == f"<|im_start|>user\n{video}Why?<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize(
    ("seconds", "pair_seconds"), [((0.25, 0.75, 1.25, 1.75), 1), ((2, 6, 10), 8), ((0.02, 0.06), 0.08), ((0.5,), 1.002)]
)
def test_qwen25s_processor_finds_the_true_length_of_a_pair(qwen25, seconds, pair_seconds):
    prompter = Prompter(EngineSettings(model=str(qwen25)))
    inputs = prompter.process(blank_clip(seconds, 84, 56))
    assert inputs["second_per_grid_ts"].tolist() == pytest.approx([pair_seconds])
    assert inputs["video_grid_thw"].tolist() == [[math.ceil(len(seconds) / 2), 4, 6]]


async def test_qwen25s_answer_depends_on_the_spacing_of_frames(qwen25):
    async def scores(seconds):
        request = Request("Why?", blank_clip(seconds, 56, 56), json_schema=WORDS, logprobs=True)
        return logprobs(await answer_of(EngineSettings(kind="transformers", model=str(qwen25)), request))

    assert await scores((0, 1, 2, 3)) == await scores((5, 6, 7, 8)) != await scores((0, 3, 6, 9))


@pytest.fixture
def phi(tmp_path):
    """What Phi-3.5-vision's small files say. Its processor is code of its own, which transformers does not ship."""
    template = (
        "{% for message in messages %}{{ '<|' + message['role'] + '|>\\n' + message['content'] + '<|end|>\\n' }}"
        "{% endfor %}{% if add_generation_prompt %}{{ '<|assistant|>\\n' }}{% endif %}"
    )
    files = {
        "config": {"model_type": "phi3_v"},
        "preprocessor_config": {"num_crops": 4},
        "tokenizer_config": {"chat_template": template},
    }
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    return EngineSettings(model=str(tmp_path))


def test_phi_gets_numbered_images_in_one_string(phi):
    family = describe_model(phi).family
    content = message_content(family, family.layout(make_clip((0.5, 2))), "Why {0}?")
    assert ChatTemplate(model_files(phi)).prompt(content) == (
        "<|user|>\n\nAt 0.5 seconds:<|image_1|>\n\nAt 2.0 seconds:<|image_2|>\nWhy {0}?<|end|>\n<|assistant|>\n"
    )


def test_phi_is_charged_for_its_dearest_crops_however_small_the_frame(phi):
    # By its processor's formula, 2 by 2 crops cost 757 tokens and a column of 4 costs 781.
    assert 781 < describe_model(phi).family.video_tokens(1, 32, 32, 1) < 810


def test_without_transformers_the_template_gives_the_same_prompt(prompter):
    family = prompter.model.family
    layout = replace(family.layout(make_clip()), replacements={})
    template = ChatTemplate(model_files(EngineSettings(model=prompter.model.name)))
    tail = prompter.tokenizer.decode(prompter.tail(Request("Why?", make_clip())), skip_special_tokens=False)
    assert template.prompt(message_content(family, layout, "Why?")) == prompter.head(layout) + tail


def test_each_image_follows_its_time():
    parts = FAMILIES["images"].layout(make_clip((0.5, 12.0))).parts
    assert [part.get("text", part["type"]) for part in parts] == [
        "\nAt 0.5 seconds:",
        "image",
        "\nAt 12.0 seconds:",
        "image",
    ]


def test_the_last_frame_fills_the_last_group():
    clip = make_clip((0, 1, 2))
    full = fill_last_group(clip, FAMILIES["qwen3-vl"])
    assert full.seconds == (0, 1, 2, 2)
    assert (full.pixels[3] == clip.pixels[2]).all()


@pytest.mark.parametrize(
    ("name", "config", "family"),
    [
        ("/models/mine", {"model_type": "qwen3_vl_moe"}, "qwen3-vl"),
        ("/models/mine", {"model_type": "qwen3_5"}, "qwen3-vl"),
        ("/models/mine", {"model_type": "qwen3_5_moe"}, "qwen3-vl"),
        ("Qwen/Qwen3.6-35B-A3B-FP8", {}, "qwen3-vl"),
        ("Qwen/Qwen3.8-27B", {}, "qwen3-vl"),
        ("Qwen/Qwen3-VL-8B-Instruct", {}, "qwen3-vl"),
        ("/qwen3-vl/other", {"model_type": "smolvlm"}, "images"),
        ("/models/mine", {"model_type": "qwen2_5_vl"}, "qwen2.5-vl"),
        ("Qwen/Qwen2.5-VL-7B-Instruct", {}, "qwen2.5-vl"),
        ("microsoft/Phi-3.5-vision-instruct", {}, "images"),
        ("mine", {}, None),
    ],
)
def test_the_configuration_decides_the_family_and_then_the_name(name, config, family):
    assert recognise(name, config) == family


def test_families_can_travel_to_a_decoder_process():
    assert pickle.loads(pickle.dumps(FAMILIES)) == FAMILIES


def test_a_new_model_type_with_a_known_processor_takes_video():
    assert recognise("new", {"model_type": "new"}, "Qwen3VLProcessor") == "qwen3-vl"
