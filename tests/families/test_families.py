import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clipmill.clip import Request
from clipmill.engines.prompt import Prompter
from clipmill.families import FAMILIES, fill_last_group
from clipmill.families.recognise import recognise
from clipmill.settings.engine import EngineSettings
from tests.engines.contract import make_clip

TIMES = st.lists(st.floats(0, 20000), min_size=1, max_size=7, unique=True).map(sorted)
SIDES = st.integers(1, 12).map(lambda patches: patches * 32)
TEXTS = st.lists(st.text(max_size=20) | st.sampled_from(["<|im_end|>", "<image>", "<", "\n", " ", "机器人"])).map(
    "".join
)


@pytest.fixture(scope="module", params=[("tiny_qwen", None), ("tiny_qwen", "images"), ("smolvlm", None)], ids=str)
def prompter(request):
    model, family = request.param
    return Prompter(EngineSettings(model=str(request.getfixturevalue(model)), family=family))


@settings(deadline=None, max_examples=40)
@given(seconds=TIMES, width=SIDES, height=SIDES, text=TEXTS)
def test_the_estimate_is_never_below_the_real_processors_count(prompter, seconds, width, height, text):
    model, clip = prompter.model, make_clip(seconds, width, height, duration=seconds[-1] + 0.001)
    video = model.family.video_tokens(len(seconds), width, height, clip.duration)
    rest = model.family.template_tokens + model.count_tokens(text)
    alone = prompter.render(Request(text)).tokens
    assert alone <= rest
    # Spare template tokens must not hide a shortfall that grows with the number of frames.
    assert prompter.render(Request(text, clip)).tokens <= video + alone


def test_stamps_are_true_at_uneven_spacing_and_an_odd_count(tiny_qwen):
    prompt = Prompter(EngineSettings(model=str(tiny_qwen))).render(Request("Why?", make_clip((0.1, 0.5, 7.3), 32, 32)))
    pair = "<|vision_start|><|video_pad|><|vision_end|>"
    assert f"<0.3 seconds>{pair}<7.3 seconds>{pair}" in prompt.text
    assert prompt.text.endswith("Why?<|im_end|>\n<|im_start|>assistant\n")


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
        ("Qwen/Qwen3-VL-8B-Instruct", {}, "qwen3-vl"),
        ("/qwen3-vl/other", {"model_type": "smolvlm"}, "images"),
        ("mine", {}, None),
    ],
)
def test_the_configuration_decides_the_family_and_then_the_name(name, config, family):
    assert recognise(name, config) == family


def test_families_can_travel_to_a_decoder_process():
    assert pickle.loads(pickle.dumps(FAMILIES)) == FAMILIES
