import asyncio
import multiprocessing
import re
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from clipmill.clip import Generation, Request, Span
from clipmill.engines import create_engine, render_prompts
from clipmill.errors import ConfigError, EngineDead
from clipmill.pipeline import planner_for
from clipmill.recipes import load_recipe
from clipmill.settings.engine import EngineSettings
from clipmill.settings.sources import DecodeSettings, SourceSettings
from clipmill.video import DecoderPool
from devtools.places import ROOT
from devtools.tiny_qwen import VLLM_CPU_ARGS
from tests.engines.contract import SHORT, Contract, logprobs, make_clip
from tests.support.qwen import next_token_logprobs, qwen_inputs
from tests.support.videos import number_of, write_video


@pytest.fixture(scope="module")
def engine_settings(tiny_qwen):
    return EngineSettings(model=str(tiny_qwen), tensor_parallel_size=1, args=VLLM_CPU_ARGS)


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.02)


class TestVllm(Contract):
    async def test_a_clip_from_the_middle_of_a_video_has_true_clip_relative_stamps(
        self, engine, model, received, tmp_path
    ):
        video = write_video(tmp_path / "long.mp4", frames=720, fps=10)
        budget = planner_for(load_recipe("economy"), model)
        async with DecoderPool(SourceSettings(), DecodeSettings(processes=1), read_anything=True) as pool:
            clip = await pool.decode(str(video), Span(start_seconds=60, end_seconds=70), budget)
        await engine.generate(Request("Describe it.", clip, SHORT))

        prompt = engine.resident.llm.tokenizer.decode(received[0].prompt_token_ids)
        stamps = [float(stamp) for stamp in re.findall(r"<([\d.]+) seconds>", prompt)]
        times = [number_of(frame) / 10 - 60 for frame in clip.pixels]  # each frame shows its own number
        assert stamps == pytest.approx([(times[at] + times[at + 1]) / 2 for at in range(0, 10, 2)], abs=0.051)
        assert stamps == pytest.approx([1, 3, 5, 7, 9], abs=0.5)

    async def test_inspect_shows_the_prompt_that_vllm_receives(self, engine, engine_settings, received):
        request = Request("Describe it.", make_clip((0.2, 1.0, 9.4)), SHORT)
        await engine.generate(request)
        ids = received[0].prompt_token_ids
        [shown] = render_prompts(engine_settings, [request])
        assert (shown.text, shown.tokens) == (engine.resident.llm.tokenizer.decode(ids), len(ids))

    async def test_a_clips_second_task_carries_no_pixels_and_hits_the_prefix_cache(self, engine, received):
        clip = make_clip(width=640, height=384, seed=7)
        first, second = await asyncio.gather(*(engine.generate(Request(text, clip, SHORT)) for text in ("A", "B")))
        assert [request.mm_features[0].data is None for request in received] == [False, True]
        assert first.cached_tokens == 0
        assert second.cached_tokens > 0.9 * second.prompt_tokens
        other = await engine.generate(Request("A", make_clip(width=640, height=384, seed=8), SHORT))
        assert other.cached_tokens == 0

    @pytest.mark.parametrize("revisited", [False, True])
    async def test_the_prompt_has_the_ids_of_qwens_own_processor(self, engine, tiny_qwen, received, revisited):
        clip = replace(make_clip((0.2, 1.0, 3.3, 4.0, 9.4, 11.0), seed=20 + revisited), revisited=revisited)
        answer = await engine.generate(Request("Describe it.", clip, Generation(1), logprobs=True))
        inputs = qwen_inputs(tiny_qwen, clip, "Describe it.")
        assert received[-1].prompt_token_ids == inputs["input_ids"][0].tolist()
        assert engine.resident.llm.tokenizer.decode(received[-1].prompt_token_ids).count("<|vision_start|>") == 3
        assert logprobs(answer) == pytest.approx([float(next_token_logprobs(tiny_qwen, inputs).max())], abs=1e-3)
        assert answer.cached_tokens == 0

    async def test_vllm_keeps_the_size_of_the_encoders_cache(self, engine, model):
        """It holds the longest clip and the next. By itself vLLM would take the step's size, or one video's."""
        llm = engine.resident.llm
        sizes = llm.vllm_config.scheduler_config.encoder_cache_size, llm.input_processor.mm_encoder_cache_size
        assert (model.context_length, sizes) == (16384, (24576, 24576))

    async def test_a_late_claim_hits_the_prefix_cache_and_goes_ahead_of_newer_clips(self, engine, received):
        clip = replace(make_clip(width=640, height=384, seed=9), revisited=True)
        async with engine.admit(clip):
            await engine.generate(Request("Describe it.", clip, SHORT))
            await engine.generate(Request("A", make_clip(seed=10), SHORT))
            await engine.generate(Request("Split it.", None, SHORT))
            claim = await engine.generate(Request("True?", clip, Generation(1), top_logprobs=20))
        *_, caption, newer, split, late = received
        assert split.priority == late.priority == caption.priority < newer.priority
        assert claim.cached_tokens > 0.75 * claim.prompt_tokens
        assert engine.resident.sender.ranks[0].kv_cache.used == 0

    async def test_a_cancelled_request_leaves_the_batch(self, engine, received):
        task = asyncio.create_task(engine.generate(Request("Go", None, Generation(16000, min_tokens=16000))))
        await until(lambda: received)
        task.cancel()
        await asyncio.wait([task])
        assert not engine.resident.llm.output_processor.has_unfinished_requests()

    async def test_a_killed_engine_core_is_fatal(self, engine, received):
        """The last of the class, since it uses the engine up."""
        task = asyncio.create_task(engine.generate(Request("Go", None, Generation(16000, min_tokens=16000))))
        await until(lambda: received)
        [core] = [child for child in multiprocessing.active_children() if child.name.startswith("EngineCore")]
        core.kill()
        for call in (task, engine.check(), engine.generate(Request("Go"))):
            with pytest.raises(EngineDead):
                await call


@pytest.mark.parametrize(
    ("args", "message"),
    [({"max_num_seq": 1}, "nearest known one is 'max_num_seqs'"), ({"dtype": "float7"}, "vLLM cannot start")],
)
async def test_a_wrong_argument_is_a_mistake_in_the_settings(engine_settings, args, message):
    engine = create_engine(engine_settings.model_copy(update={"args": args}))
    with pytest.raises(ConfigError, match=message):
        await engine.start()
    await engine.close()


_PARENT = """
import asyncio, sys
from clipmill.clip import Request
from clipmill.engines import create_engine
from clipmill.settings.engine import EngineSettings
from tests.engines.contract import SHORT, make_clip

async def main():
    engine = create_engine(EngineSettings.model_validate_json(sys.argv[1]))
    model = await engine.start()
    clip = make_clip()
    answer = await engine.generate(Request("", clip, SHORT))
    bound = model.family.video_tokens(4, 96, 64, clip.duration) + model.family.template_tokens
    print(answer.completion_tokens, 4 * 6 < answer.prompt_tokens <= bound, flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""


def _running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_vllm_takes_images_keeps_off_stdout_and_dies_with_a_killed_parent(engine_settings):
    settings = engine_settings.model_copy(update={"tensor_parallel_size": 2, "family": "images"})
    command = [sys.executable, "-c", _PARENT, settings.model_dump_json()]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as parent:
        try:
            assert parent.stdout.readline() == "12 True\n"
            children = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.kill()
        assert len(children) >= 3
        deadline = time.monotonic() + 60
        while any(map(_running, children)) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert not list(filter(_running, children))
        assert parent.stdout.read() == ""
