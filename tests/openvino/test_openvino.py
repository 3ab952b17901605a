"""The `openvino` engine on the tiny Qwen3-VL, exported as docs/reference/engines.md says."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from clipmill.clip import Generation, Request
from clipmill.errors import ConfigError
from clipmill.settings.engine import EngineSettings
from devtools.places import ROOT
from tests.engines.contract import UNEVEN, WORDS, Contract, answer_of, logprobs, make_clip

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}


def exported(model, weights):
    """Kept beside the model, since an export takes longer than the tests."""
    folder = model.with_name(f"{model.name}-openvino-{version('optimum-intel')}-{weights}")
    if not folder.exists():
        draft = folder.with_name(f"{folder.name}.{os.getpid()}")
        options = ["--model", model, "--task", "image-text-to-text", "--weight-format", weights, draft]
        subprocess.run([Path(sys.executable).with_name("optimum-cli"), "export", "openvino", *options], check=True)
        draft.rename(folder)
    return str(folder)


@pytest.fixture(scope="module")
def engine_settings(tiny_qwen):
    return EngineSettings(kind="openvino", model=exported(tiny_qwen, "fp32"), args=EXACT)


class TestOpenVino(Contract):
    takes_logit_bias = False
    gives_confidence = False
    gives_top_logprobs = False


async def test_as_images_each_frame_follows_its_time(engine_settings, reference):
    request = Request("Why?", make_clip(UNEVEN), Generation(max_tokens=1), logprobs=True)
    answer = await answer_of(engine_settings, request, family="images")
    prompt_tokens, expected = reference(request.clip, "Why?", None, family="images")
    assert (answer.prompt_tokens, logprobs(answer)) == (prompt_tokens, pytest.approx(expected, abs=1e-3))


@pytest.mark.parametrize("weights", ["int8", "int4"])
async def test_compressed_weights_answer_about_a_video(tiny_qwen, weights):
    settings = EngineSettings(kind="openvino", model=exported(tiny_qwen, weights))
    answer = await answer_of(settings, Request("Why?", make_clip(), json_schema=WORDS))
    assert json.loads(answer.text) in WORDS["enum"]


async def test_a_model_that_was_not_exported_says_how(tiny_qwen):
    with pytest.raises(ConfigError, match="optimum-cli export openvino"):
        await answer_of(EngineSettings(kind="openvino", model=str(tiny_qwen)), Request("Go"))


async def test_an_unknown_device_is_named(engine_settings):
    with pytest.raises(ConfigError, match="'ABACUS'"):
        await answer_of(engine_settings, Request("Go"), args={"device": "ABACUS"})


_USER = """
import asyncio, sys
sys.modules["torch"] = sys.modules["transformers"] = None
from clipmill.clip import Generation, Request
from clipmill.engines import create_engine
from clipmill.settings.engine import EngineSettings
from tests.engines.contract import make_clip

async def main():
    engine = create_engine(EngineSettings(kind="openvino", model=sys.argv[1]))
    await engine.start()
    answer = await engine.generate(Request("Go", make_clip(), Generation(max_tokens=3, min_tokens=3)))
    print(answer.completion_tokens, sys.modules["openvino_telemetry"].Telemetry.opted_out_by_env())

asyncio.run(main())
"""


def test_it_needs_no_torch_keeps_off_stdout_and_opts_out_of_telemetry(engine_settings):
    # OpenVINO also keeps quiet under CI, so nothing is sent even if this test fails.
    environment = {key: value for key, value in os.environ.items() if "TELEMETRY_OPTOUT" not in key} | {"CI": "true"}
    command = [sys.executable, "-c", _USER, engine_settings.model]
    assert subprocess.check_output(command, cwd=ROOT, env=environment, text=True) == "3 True\n"
