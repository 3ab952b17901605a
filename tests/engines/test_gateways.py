"""What the `openai` engine learns of the server before it: whether frames arrive, and which fields it takes."""

from contextlib import closing

import pytest

from clipmill import Job
from clipmill.clip import Request
from clipmill.doctor.model import check_engine
from clipmill.engines import create_engine
from clipmill.errors import ConfigError, EngineDead
from clipmill.pipeline import planner_for
from clipmill.pipeline.canary import CLIP
from clipmill.recipes import load_recipe
from clipmill.settings import Settings
from clipmill.settings.engine import EngineSettings
from tests.engines.contract import answer_of, make_clip
from tests.support.chat_server import ChatServer, Reply, completion, verdict
from tests.support.pipelines import pipeline_for
from tests.support.scripted import CAPTION

GO = Request(load_recipe("default").tasks["tag"].text, make_clip())


@pytest.fixture
def server():
    with closing(ChatServer()) as server:
        yield server


@pytest.fixture
def settings(server):
    return EngineSettings(kind="openai", model="mine", family="images", base_url=f"{server.address}/v1")


def counting(media_tokens):
    """A server at which each image or video costs so much."""

    def answer(body):
        content = body["messages"][0]["content"]
        parts = [{"text": content}] if isinstance(content, str) else content
        reply = completion(CAPTION)
        tokens = 9 + sum(len(part["text"]) // 4 if "text" in part else media_tokens for part in parts)
        return Reply(body=reply.body | {"usage": {"prompt_tokens": tokens}})

    return answer


@pytest.mark.parametrize("family", ["images", "qwen3-vl"])
async def test_frames_that_are_dropped_are_the_workers_fault(server, settings, family):
    server.answer = counting(0)
    with pytest.raises(EngineDead, match="the frames do not reach the model"):
        await answer_of(settings, GO, family=family)
    assert (await answer_of(settings, GO, family=family, check_frames=False)).text == CAPTION


@pytest.mark.parametrize(("tokens", "more_requests"), [(32, 1), (256, 0)])
async def test_only_a_low_count_costs_a_request_and_cheap_images_pass(server, settings, tokens, more_requests):
    server.answer = counting(tokens)
    assert (await answer_of(settings, GO)).text == CAPTION
    assert len(server.posts) == 2 + more_requests


async def test_the_canary_says_why_and_a_gateway_that_breaks_later_publishes_nothing(server, settings, tmp_path):
    server.answer = lambda body: Reply(body=completion(CAPTION).body | {"usage": {"prompt_tokens": 19}})
    with pytest.raises(EngineDead, match="counted 19 prompt tokens with 4 frames"):
        await pipeline_for(tmp_path, create_engine(settings), canary=True).__aenter__()
    async with pipeline_for(CLIP.parent, create_engine(settings)) as pipeline:
        with pytest.raises(EngineDead, match="the frames do not reach the model"):
            await pipeline.label(Job(url=str(CLIP)))


def test_doctor_says_why(server, settings):
    server.answer = counting(0)
    with pytest.raises(ConfigError, match="the frames do not reach the model"):
        list(check_engine(Settings(engine=settings)))


@pytest.mark.parametrize(
    ("reply", "reason"),
    [(completion(), "gives none"), (Reply(400, "no logprobs here"), "no logprobs here"), (verdict(0.5), None)],
    ids=["ignored", "refused", "given"],
)
async def test_a_server_without_probabilities_cannot_verify(server, settings, reply, reason):
    server.script, engine = [reply], create_engine(settings)
    model = await engine.start()
    await engine.close()
    planner_for(load_recipe("default"), model)
    if reason:
        with pytest.raises(ConfigError, match=f"tasks.caption.verify cannot run.*openai engine.*{reason}"):
            planner_for(load_recipe("audit"), model)
    else:
        assert model.no_top_logprobs is None


@pytest.mark.parametrize(
    ("model", "entry", "told"),
    [("Qwen/Qwen3.5-9B", {}, True), ("GLM-4.5V", {}, True), ("mine", {"owned_by": "vllm"}, True), ("mine", {}, False)],
)
async def test_thinking_is_switched_off_by_model_whatever_the_family(server, settings, model, entry, told):
    server.listing = Reply(body={"data": [{"id": model, **entry}]})
    await answer_of(settings, GO, model=model)
    assert server.posts[-1][2].get("chat_template_kwargs") == ({"enable_thinking": False} if told else None)


async def test_a_server_that_refuses_the_switch_is_asked_without_it(server, settings):
    refusal = Reply(400, "Unrecognized request argument: chat_template_kwargs")
    server.answer = lambda body: refusal if "chat_template_kwargs" in body else completion(CAPTION)
    assert (await answer_of(settings, GO, model="Qwen3.5")).text == CAPTION
    assert ["chat_template_kwargs" in body for _, _, body in server.posts] == [True, False, False]
