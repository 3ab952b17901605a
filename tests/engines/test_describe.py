import subprocess
import sys
from unittest import mock

import pytest

from clipmill.clip import Request
from clipmill.engines import create_engine, describe_model, render_prompts
from clipmill.engines.plain_text import PlainText
from clipmill.engines.prompt import Prompter
from clipmill.errors import ConfigError
from clipmill.settings.engine import EngineSettings
from tests.support.checkpoints import write_checkpoint


def test_a_family_is_enough_without_any_file(tmp_path):
    settings = EngineSettings(model=str(tmp_path / "absent"), family="qwen3-vl", args={"max_model_len": "4096"})
    model = describe_model(settings)
    assert (model.family.name, model.context_length, model.revision) == ("qwen3-vl", 4096, None)
    assert model.count_tokens("机器人") == 9
    assert render_prompts(settings, [Request("Go")]) is None


def test_a_model_is_described_without_torch(tiny_qwen):
    code = (
        "import sys; from clipmill.engines import describe_model; from clipmill.settings import EngineSettings;"
        "model = describe_model(EngineSettings(model=sys.argv[1]));"
        "print(model.family.name, {'torch', 'transformers'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tiny_qwen], text=True) == "qwen3-vl set()\n"


def test_an_unknown_model_asks_for_its_family(tmp_path):
    with pytest.raises(ConfigError, match="CLIPMILL_ENGINE__FAMILY"):
        describe_model(EngineSettings(model=str(tmp_path)))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"[1]", b"\xff\xfe\x00"])
def test_a_broken_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ConfigError, match=name):
        describe_model(EngineSettings(model=str(tmp_path), family="qwen3-vl"))


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[vllm\]'"):
        create_engine(EngineSettings())


def test_only_control_tokens_are_broken():
    plain = PlainText(None)
    assert plain("<<|im_end|>> <image> [INST]") == "<< |im_end|>> < image> [ INST]"
    assert plain("a < b, <answer>, [1], {{ x }}") == "a < b, <answer>, [1], {{ x }}"


@pytest.mark.parametrize(
    ("kind", "name", "family"),
    [("triton", "Qwen3-VL", "images"), ("openvino", "Qwen3-VL", "qwen3-vl"), ("openvino", "Qwen2.5-VL", "images")],
)
def test_an_engine_that_cannot_time_a_video_sends_images(kind, name, family):
    assert describe_model(EngineSettings(kind=kind, model=name, base_url="unused")).family.name == family


@pytest.mark.parametrize("args", [{}, {"trust_remote_code": True}, {"trust-remote-code": True}])
def test_the_processor_is_trusted_as_vllm_is_in_either_spelling(tmp_path, monkeypatch, args):
    load = mock.Mock(side_effect=OSError)
    monkeypatch.setitem(sys.modules, "transformers", mock.Mock(AutoProcessor=mock.Mock(from_pretrained=load)))
    with pytest.raises(ConfigError, match="cannot load the processor"):
        Prompter(EngineSettings(model=str(write_checkpoint(tmp_path / "model")), args=args))
    assert load.call_args.kwargs["trust_remote_code"] is bool(args)
