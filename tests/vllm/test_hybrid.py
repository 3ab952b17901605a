"""A model with Qwen3.5's architecture on real vLLM, with a cache so small that it is soon overwritten."""

import asyncio
from dataclasses import replace
from statistics import fmean

import pytest
import pytest_asyncio

from benchmarks.throughput import counts
from clipmill.clip import Generation, Request
from clipmill.concurrency import cancel
from clipmill.engines import create_engine
from clipmill.settings.engine import EngineSettings
from devtools import tiny_qwen
from tests.engines.contract import SHORT, make_clip
from tests.support.qwen import next_token_logprobs, qwen_inputs

pytestmark = pytest.mark.asyncio(loop_scope="module")

SECONDS = (0.2, 1.0, 3.3, 4.0, 9.4, 11.0)
FIRST_TOKEN = Generation(max_tokens=1)


@pytest.fixture(scope="module")
def hybrid():
    return tiny_qwen.cached(hybrid=True)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def engine(hybrid):
    # The CPU's kernels for linear attention take only bfloat16.
    args = {
        "dtype": "bfloat16",
        "max_model_len": 4096,
        "num_gpu_blocks_override": 48,
        "encoder_cache_size": 12288,  # vLLM allows no less
        "scheduler_cls": counts.SCHEDULER,
    }
    engine = create_engine(
        EngineSettings(model=str(hybrid), tensor_parallel_size=1, args=tiny_qwen.VLLM_CPU_ARGS | args)
    )
    with counts.shared():
        try:
            model = await engine.start()
            assert (model.family.name, model.thinking_tokens) == ("qwen3-vl", 0)
            yield engine
        finally:
            await engine.close()


def clip_of(seed, **changes):
    return replace(make_clip(SECONDS, 512, 320, seed), **changes)


def since(before):
    return {name: total - before[name] for name, total in counts.read().items()}


@pytest.mark.parametrize("revisited", [False, True])
async def test_questions_that_share_the_video_get_the_answers_of_a_plain_forward_pass(
    engine, hybrid, received, revisited
):
    clip, texts, before = clip_of(int(revisited), revisited=revisited), ("What happens?", "Why?" * 20), counts.read()
    async with engine.admit(clip):
        answers = await asyncio.gather(
            *(engine.generate(Request(t, clip, FIRST_TOKEN, top_logprobs=20)) for t in texts)
        )
    tokenizer = engine.resident.prompter.tokenizer
    for text, request, answer in zip(texts, received[-2:], answers, strict=True):
        inputs = qwen_inputs(hybrid, clip, text)
        assert request.prompt_token_ids == inputs["input_ids"][0].tolist()
        assert tokenizer.decode(request.prompt_token_ids, False).endswith("assistant\n<think>\n\n</think>\n\n")
        found = {token.text: token.logprob for token in answer.top_logprobs if token.text.isascii() and token.text}
        error, to_another_video = (
            fmean(abs(found[letter] - float(plain[ord(letter)])) for letter in found)
            for plain in (
                next_token_logprobs(hybrid, each) for each in (inputs, qwen_inputs(hybrid, clip_of(99), text))
            )
        )
        # vLLM computes in bfloat16, and transformers in float32.
        assert error < min(0.1, to_another_video / 4)
    done = since(before)
    assert done["repeated_tokens"] <= 2 * 16
    assert done["encoded_tokens"] == done["first_encoded_tokens"] == 3 * 160


async def test_a_late_claim_finds_the_video_although_other_clips_have_filled_the_caches(engine):
    clip = clip_of(2, revisited=True)
    async with engine.admit(clip):
        await engine.generate(Request("Describe it.", clip, SHORT))
        for seed in range(10, 23):
            other = replace(make_clip(SECONDS, 512, 640, seed), revisited=seed % 2 == 0)
            await engine.generate(Request("Describe it.", other, FIRST_TOKEN))
        before = counts.read()
        await asyncio.gather(*(engine.generate(Request(f"Is it {n}?", clip, FIRST_TOKEN)) for n in range(4)))
        assert since(before)["repeated_tokens"] <= 4 * 16
        assert since(before)["encoded_tokens"] == 0
    # Once it has left, nothing holds it.
    for seed in range(23, 35):
        await engine.generate(Request("Describe it.", clip_of(seed), FIRST_TOKEN))
    assert (await engine.generate(Request("Again?", clip, FIRST_TOKEN))).cached_tokens == 0
    assert engine.resident.sender.ranks[0].kv_cache.used == 0


async def test_a_little_prefill_waits_for_more_only_while_answers_are_being_written(engine):
    async def steps_for(seed):
        before = counts.read()
        await engine.generate(Request("Describe it.", clip_of(seed), FIRST_TOKEN))
        return since(before)["steps"]

    alone = await steps_for(50)
    writing = asyncio.create_task(engine.generate(Request("Go", None, Generation(3000, min_tokens=3000))))
    beside = await steps_for(51)
    assert not writing.done()
    await cancel([writing])
    assert alone <= 6
    assert beside >= 6 * (alone - 1)


async def test_held_clips_give_way_to_a_request_that_needs_their_room(engine):
    async def label(seed):
        clip = clip_of(seed, revisited=True)
        async with engine.admit(clip):
            await engine.generate(Request("Describe it.", clip, FIRST_TOKEN))
            await all_held.wait()
            return await engine.generate(Request(f"{seed}" * 1700, clip, FIRST_TOKEN))

    all_held = asyncio.Barrier(3)
    async with asyncio.timeout(120):
        answers = await asyncio.gather(*map(label, range(40, 43)))
    assert [answer.completion_tokens for answer in answers] == [1] * 3
