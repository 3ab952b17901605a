"""The built-in `verified` and `audit` on real vLLM."""

import json
import math
import string

import pytest
import pytest_asyncio

from clipmill import Job
from clipmill.engines import create_engine
from clipmill.recipes import load_recipe
from clipmill.settings.engine import EngineSettings
from devtools.tiny_qwen import END_ID, VLLM_CPU_ARGS
from tests.support.pipelines import pipeline_for
from tests.support.qwen import next_token_logprobs, qwen_inputs
from tests.support.recipes import write_recipe
from tests.support.videos import write_video

pytestmark = pytest.mark.asyncio(loop_scope="module")

OLD = ["A dog runs.", "一只猫坐着。", "It rains."]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("verify")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def pipeline(judge, folder):
    """It keeps every request, with its answer, in `seen`."""
    engine = create_engine(EngineSettings(model=str(judge), tensor_parallel_size=1, args=VLLM_CPU_ARGS))
    generate, seen = engine.generate, []

    async def record(request):
        seen.append((request, answer := await generate(request)))
        return answer

    engine.generate = record
    async with pipeline_for(folder, engine, "audit", canary=True) as pipeline:
        pipeline.seen = seen
        yield pipeline


@pytest.fixture(scope="module")
def video(folder):
    return str(write_video(folder / "clip.mp4", 20, fps=10))


def plain_support(judge, request):
    """By one forward pass of transformers."""
    shares = next_token_logprobs(judge, qwen_inputs(judge, request.clip, request.text)).exp()
    return float(shares[[*b"Yy"]].sum() / shares[[*b"YyNn"]].sum())


async def test_audit_gives_each_claim_the_support_that_a_plain_forward_pass_does(pipeline, judge, video):
    pipeline.seen.clear()
    result = await pipeline.label(Job(url=video, metadata={"caption": " ".join(OLD)}))
    claims = result.details.claims["caption"]
    assert [claim.text for claim in claims] == OLD
    assert (result.details.usage["requests"], result.details.usage["completion_tokens"]) == (3, 3)
    for claim in claims:
        [request] = [
            request for request, _ in pipeline.seen if json.dumps(claim.text, ensure_ascii=False) in request.text
        ]
        assert claim.support == pytest.approx(plain_support(judge, request), abs=0.02)
    assert len({claim.support for claim in claims}) == 3


async def test_verified_checks_its_caption_against_frames_that_are_still_cached(pipeline, folder, video):
    # Random weights rarely stop, so they are pushed to write twelve letters and then the end token.
    bias = {END_ID: 100, **dict.fromkeys(string.ascii_lowercase[:13].encode(), 60)}
    caption = {"generation": {"min_tokens": 12, "logit_bias": bias}}
    recipe = load_recipe(write_recipe(folder, extends="verified", tasks={"caption": caption}))
    pipeline.seen.clear()
    result = await pipeline.label(Job(url=video, tasks=["caption"]), published=recipe)
    [claim] = result.details.claims["caption"]
    assert (claim.text, len(claim.text)) == (result.answers["caption"], 12)
    assert ("unsupported_claim" in result.details.flags) == (claim.support < 0.3)
    _, (_, answer) = pipeline.seen
    frames = result.details.frames
    assert answer.cached_tokens >= math.ceil(len(frames.indices) / 2) * frames.width * frames.height / 32**2
