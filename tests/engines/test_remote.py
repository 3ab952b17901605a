"""Remote engines against servers that are simple, strict or sick. The real ones are in tests/vllm and tests/triton."""

import asyncio
import json
import logging
import subprocess
import sys
import threading
import time

import pytest
from tokenizers import Tokenizer, models, processors

from clipmill.clip import Generation, Request
from clipmill.engines import create_engine
from clipmill.engines.supervisor import EngineSupervisor
from clipmill.errors import Code, ConfigError, EngineDead, EngineUnavailable, JobError
from clipmill.settings.engine import EngineSettings
from clipmill.settings.pipeline import PipelineSettings
from tests.engines.contract import answer_of, make_clip
from tests.support.chat_server import ChatServer, Reply, completion
from tests.support.videos import write_video

GO = Request("Go", make_clip())
KEY = "sk-not-for-logs"


@pytest.fixture
def server():
    server = ChatServer()
    yield server
    server.close()


@pytest.fixture
def settings(server):
    return EngineSettings(kind="openai", model="mine", family="qwen3-vl", base_url=f"{server.address}/v1")


@pytest.fixture
async def engine(server, settings):
    engine = create_engine(settings)
    await engine.start()
    server.posts.clear()
    yield engine
    await engine.close()


def listing(*entries):
    return Reply(body={"data": list(entries)})


@pytest.mark.parametrize(
    "models",
    [Reply(404), Reply(501), Reply(403), Reply(body="<html>"), Reply(body=[]), listing(), listing({"id": "x.gguf"})],
    ids=str,
)
async def test_chat_completions_are_all_that_a_server_needs(server, settings, models):
    server.listing = models
    engine = create_engine(settings)
    assert (await engine.start()).name == "mine"
    await engine.check()
    answer = await engine.generate(Request("Go", make_clip(), logprobs=True))
    await engine.close()
    assert (answer.text, answer.finish_reason, answer.tokens) == ("Fine.", "stop", ())
    assert server.posts[-1][0] == "/v1/chat/completions"


@pytest.mark.parametrize(("name", "root"), [("mine", "Qwen/Qwen2.5-VL-7B-Instruct"), ("Qwen2.5-VL", "/weights")])
async def test_the_family_and_the_context_are_read_from_the_listing(server, settings, name, root):
    server.listing = listing({"id": name, "root": root, "max_model_len": 5000})
    engine = create_engine(settings.model_copy(update={"family": None, "model": name}))
    model = await engine.start()
    await engine.close()
    assert (model.name, model.family.name, model.context_length) == (name, "qwen2.5-vl", 5000)


async def test_images_go_in_openais_own_fields_and_a_null_takes_one_out(server, settings):
    request = Request("Go", make_clip((0.5, 3)), Generation(min_tokens=16))
    await answer_of(settings, request, family="images", args={"min_tokens": None, "user": "me", "max_model_len": 999})
    body = server.posts[-1][2]
    assert set(body) == {"model", "messages", "max_tokens", "temperature", "top_p", "user"}
    parts = [part.get("text") or part["image_url"]["url"][:16] for part in body["messages"][0]["content"]]
    assert parts == ["\nAt 0.5 seconds:", "data:image/jpeg;", "\nAt 3.0 seconds:", "data:image/jpeg;", "Go"]


async def test_a_busy_or_sick_server_is_waited_for(server, engine):
    cut_short = Reply(body="{", headers={"Content-Length": 99})
    faults = [Reply(429), Reply(502), Reply(503), Reply(504), Reply(None), cut_short, Reply(body="<html>")]
    server.script = [*faults, Reply(500), Reply(500)]
    watched = EngineSupervisor(engine, PipelineSettings(backoff_seconds=0.0001, attempts=1))
    assert (await watched.generate(GO)).text == "Fine."
    assert len(server.posts) == len(faults) + 4  # a witness, and the request again


async def test_retry_after_is_obeyed(server, engine):
    server.script = [Reply(429, headers={"Retry-After": "1"})]
    began = time.monotonic()
    with pytest.raises(EngineUnavailable):
        await engine.generate(GO)
    await engine.generate(GO)
    assert time.monotonic() - began >= 0.99


async def test_a_server_that_is_silent_or_gone_is_unavailable(server, settings, engine):
    release = threading.Event()
    server.answer = lambda body: release.wait() and Reply(None)
    with pytest.raises(EngineUnavailable, match="Timeout"):
        await answer_of(settings, GO, timeout_seconds=0.05)
    release.set()
    await asyncio.to_thread(server.close)
    for call in (engine.check(), engine.generate(GO), engine.start()):
        with pytest.raises(EngineUnavailable, match="does not answer"):
            await call


@pytest.mark.parametrize(
    "reply",
    [
        Reply(body={}),
        Reply(body={"choices": []}),
        completion(["a"]),
        completion(finish_reason=None),
    ],
    ids=str,
)
async def test_a_request_that_alone_fails_is_an_error_and_is_not_sent_for_ever(server, engine, reply):
    server.script = [reply]
    assert (await engine.generate(GO)).finish_reason == "error"


async def test_tokens_are_joined_from_bytes_and_dropped_if_they_do_not_spell_the_answer(server, engine):
    pieces = [b"\xe4\xba", b"\xba", b"<|im_end|>"]
    logprobs = {"content": [{"token": "?", "bytes": list(piece), "logprob": -1} for piece in pieces]}
    server.script = [completion("人", logprobs=logprobs), completion("other", logprobs=logprobs)]
    assert [token.text for token in (await engine.generate(GO)).tokens] == ["", "人", ""]
    assert (await engine.generate(GO)).tokens == ()


async def test_a_server_without_video_input_is_pointed_to_images(server, engine):
    server.script = [Reply(400, "unknown part type 'video_url'")]
    with pytest.raises(JobError, match=r"unknown part type.*FAMILY=images") as caught:
        await engine.generate(GO)
    assert caught.value.code is Code.REQUEST_REJECTED


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (Reply(401), "API_KEY"),
        (Reply(404), "BASE_URL"),
        (Reply(308, headers={"Location": "/elsewhere"}), "BASE_URL"),
        (Reply(400, "Start the server with --trust-request-mm-kwargs"), "start `vllm serve` with --trust"),
    ],
    ids=str,
)
async def test_what_every_job_would_meet_stops_the_worker(server, settings, reply, advice):
    server.answer = lambda body: reply
    with pytest.raises(EngineDead, match=advice):
        await answer_of(settings, GO)


async def test_secrets_are_sent_and_never_shown(server, settings, caplog):
    caplog.set_level(logging.DEBUG)
    server.answer = lambda body: Reply(401, f"{KEY} is wrong")
    with_password = f"{settings.base_url.replace('//', f'//me:{KEY}@')}?api-version=1"
    for changes in ({"api_key": f"{KEY}\n"}, {"base_url": with_password}, {"api_key": f"{KEY}\nmore"}):
        with pytest.raises(ConfigError, match="API_KEY") as caught:
            await answer_of(settings, GO, **changes)
        assert KEY not in str(caught.value) + caplog.text
    (_, bearer, _), *_, (path, basic, _) = server.posts
    assert bearer["Authorization"] == f"Bearer {KEY}"
    assert (path, basic["Authorization"][:6]) == ("/v1/chat/completions?api-version=1", "Basic ")


@pytest.mark.parametrize("kind", ["openai", "triton"])
@pytest.mark.parametrize("address", [None, "host:8000/v1", "http://", "http://host:port/v1", "http://host:99999"])
def test_a_bad_address_shows_the_form_of_a_good_one(kind, address):
    with pytest.raises(ConfigError, match="http://host:8000/v"):
        create_engine(EngineSettings(kind=kind, base_url=address))


async def test_triton_needs_the_backends_inputs_and_the_models_template(server, tmp_path):
    settings = EngineSettings(kind="triton", model=str(tmp_path), base_url=f"{server.address}/v2/models/mine")
    server.listing = Reply(body={"input": [{"name": "text_input"}]})
    with pytest.raises(ConfigError, match=r"lacks the inputs .*image"):
        await answer_of(settings, GO)
    server.listing = Reply()
    with pytest.raises(ConfigError, match="no chat template"):
        await answer_of(settings, GO, family="images")
    with pytest.raises(ConfigError, match="name the model"):
        await answer_of(settings, GO, base_url=server.address)


async def test_triton_gets_one_start_token_and_is_waited_for_while_it_fails_everything(server, tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"<s>": 0}, "<s>"))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "chat_template.jinja").write_text("<s>{{ messages[0].content[-1].text }}")
    settings = EngineSettings(kind="triton", model=str(tmp_path), base_url=f"{server.address}/v2/models/mine")
    server.listing, server.answer = Reply(), lambda body: Reply(400, "EngineCore has died")
    with pytest.raises(EngineUnavailable, match="has died"):
        await answer_of(settings, GO, family="images")
    assert server.posts[0][2]["text_input"] == "Go"


def test_a_plain_install_labels_a_clip_without_any_model_file(server, settings, tmp_path):
    tag = {"primary_category": "robot", "sub_tags": {"scenes": "a lab", "actions": "waves"}}
    server.answer = lambda body: completion(json.dumps(tag) if "response_format" in body else "A robot waves.")
    code = "import sys; sys.modules.update(torch=None, transformers=None); from clipmill.cli import main; main()"
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"engine": settings.model_dump(exclude_defaults=True), "decode": {"processes": 1}}))
    command = [sys.executable, "-c", code, "label", "--config", config, write_video(tmp_path / "a.mp4")]
    result = json.loads(subprocess.check_output(command))
    assert (result["caption"], result["tag"]) == ("A robot waves.", tag)
