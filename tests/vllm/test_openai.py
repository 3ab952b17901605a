"""The `openai` engine against a real `vllm serve`."""

import re
import sys

import pytest

from clipmill.clip import Request
from clipmill.engines.remote import Server
from clipmill.errors import ConfigError
from clipmill.settings.engine import EngineSettings
from devtools.tiny_qwen import VLLM_CPU_ARGS
from tests.engines.contract import SHORT, UNEVEN, WORDS, Contract, answer_of, logprobs, make_clip
from tests.support.servers import after_jpeg, free_port, running

KEY = "a-key-for-tests"


@pytest.fixture(scope="module")
def engine_settings(tiny_qwen, tmp_path_factory):
    port = free_port()
    command = [
        *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", tiny_qwen, "--served-model-name=tiny"),
        *("--host=127.0.0.1", f"--port={port}", f"--api-key={KEY}", "--max-model-len=16384"),
        # As docs/reference/engines.md has them.
        *("--trust-request-mm-kwargs", "--generation-config=vllm"),
        '--structured-outputs-config={"backend": "xgrammar", "disable_any_whitespace": true}',
        *(f"--{name}".replace("_", "-") + ("" if v is True else f"={v}") for name, v in VLLM_CPU_ARGS.items()),
    ]
    with running(command, f"http://127.0.0.1:{port}/health", tmp_path_factory.mktemp("serve") / "log"):
        yield EngineSettings(kind="openai", model="tiny", base_url=f"http://127.0.0.1:{port}/v1", api_key=KEY)


class TestOpenAI(Contract):
    as_sent = staticmethod(after_jpeg)


async def test_the_server_reads_more_than_32_frames_at_their_true_times(engine_settings, tiny_qwen, monkeypatch):
    from tokenizers import Tokenizer

    replies, post = [], Server.post

    async def spy(*arguments):
        replies.append(await post(*arguments))
        return replies[-1]

    monkeypatch.setattr(Server, "post", spy)
    seconds = [0.2 + 0.02 * number**2 for number in range(48)]
    request = Request("Describe it.", make_clip(seconds, 64, 32), SHORT)
    await answer_of(engine_settings, request, args={"return_token_ids": True})

    tokenizer = Tokenizer.from_file(str(tiny_qwen / "tokenizer.json"))
    prompt = tokenizer.decode(replies[-1]["prompt_token_ids"], skip_special_tokens=False)
    stamps = [float(stamp) for stamp in re.findall(r"<([\d.]+) seconds>", prompt)]
    assert stamps == pytest.approx([(seconds[at] + seconds[at + 1]) / 2 for at in range(0, 48, 2)], abs=0.051)
    assert prompt.count("<|video_pad|>") == 24 * 2


async def test_as_images_each_frame_follows_its_time(engine_settings, reference):
    clip = make_clip(UNEVEN)
    answer = await answer_of(engine_settings, Request("Why?", clip, json_schema=WORDS, logprobs=True), family="images")
    prompt_tokens, expected = reference(after_jpeg(clip), "Why?", answer.text, "abcd", "images")
    assert answer.prompt_tokens == prompt_tokens
    assert logprobs(answer)[1:4] == pytest.approx(expected[1:4], abs=1e-3)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [({"api_key": "wrong"}, "API_KEY"), ({"api_key": None}, "API_KEY"), ({"model": "huge"}, "lists tiny")],
)
async def test_a_mistake_in_the_settings_is_named(engine_settings, mistake, advice):
    with pytest.raises(ConfigError, match=advice):
        await answer_of(engine_settings, Request("Go"), **mistake)
