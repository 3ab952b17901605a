"""Servers for speech and embeddings whose replies differ from vLLM's."""

from contextlib import closing

import pytest

from clipmill.clip import Request
from clipmill.doctor.model import check_engine
from clipmill.engines import create_engine, embed_text
from clipmill.errors import ConfigError
from clipmill.recipes import load_recipe
from clipmill.settings import Settings
from clipmill.settings.engine import EngineSettings
from tests.support.chat_server import ChatServer, Reply

VECTOR = Reply(body={"data": [{"embedding": [3, 4]}]})


@pytest.fixture
def server():
    with closing(ChatServer()) as server:
        server.settings = {"kind": "openai", "model": "mine", "base_url": f"{server.address}/v1"}
        yield server


@pytest.mark.parametrize(
    ("verbose", "text"),
    [
        (Reply(400, "this model has no verbose_json"), "Plain."),
        (Reply(body={"text": "Hello.", "segments": [{"start": None, "end": None, "text": "Hello."}]}), "Hello."),
        (Reply(body={"text": None, "segments": None}), ""),
    ],
)
async def test_a_server_that_cannot_time_its_words_still_transcribes(server, verbose, text):
    server.answer = lambda form: verbose if b"verbose_json" in form else Reply(body={"text": "Plain."})
    await (engine := create_engine(EngineSettings(**server.settings, role="transcribe"))).start()
    answer = await engine.generate(Request(""))
    await engine.close()
    assert (answer.text, answer.segments) == (text, ())


def test_a_reply_without_a_vector_is_named(server):
    server.answer = lambda _: Reply(body={"embeddings": [[3, 4]]})
    with pytest.raises(ConfigError, match=r"cannot embed the text: .* wrong form"):
        embed_text(EngineSettings(**server.settings), "a cat")


def test_the_doctor_notices_a_server_that_embeds_only_texts(server):
    server.answer = lambda body: VECTOR if "input" in body else Reply(400, "input is required")
    with pytest.raises(ConfigError, match=r"no pictures.*input is required"):
        [*check_engine(Settings(models={"embedding": server.settings}), load_recipe("embed"), "embedding")]
    assert embed_text(EngineSettings(**server.settings), "a cat") == pytest.approx([0.6, 0.8])
