import asyncio

import pytest

from clipmill.clip import Generation, Request
from clipmill.engines import create_engine
from clipmill.errors import ConfigError, EngineDead
from clipmill.settings.engine import EngineSettings
from tests.engines.contract import SHORT, Contract, make_clip


@pytest.fixture(scope="module")
def engine_settings(tiny_qwen):
    return EngineSettings(kind="transformers", model=str(tiny_qwen))


class TestTransformers(Contract):
    async def test_a_clips_second_task_reuses_its_frames(self, engine):
        clip = make_clip(seed=9)
        first, second = await asyncio.gather(*(engine.generate(Request("Go", clip, SHORT)) for _ in range(2)))
        assert first.cached_tokens == 0 < second.cached_tokens
        assert first.text == second.text
        await engine.generate(Request("A request without frames", None, SHORT))
        third = await engine.generate(Request("Go", clip, SHORT))
        assert (third.cached_tokens, third.text) == (second.cached_tokens, first.text)


async def test_a_real_model_sees_timed_images(smolvlm):
    clip = make_clip((0.5,))
    clip.pixels[:] = (255, 0, 0)
    engine = create_engine(EngineSettings(kind="transformers", model=smolvlm))
    model = await engine.start()
    schema = {"enum": ["blue", "green", "red", "yellow"]}
    answer = await engine.generate(Request("What colour is the image?", clip, Generation(max_tokens=8), schema))
    await engine.close()
    assert (answer.text, answer.finish_reason) == ('"red"', "stop")
    assert (model.family.name, model.context_length, len(model.revision)) == ("images", 8192, 40)
    with pytest.raises(EngineDead):
        await engine.check()


async def test_a_folder_without_a_model_is_a_mistake_in_the_settings(tmp_path):
    engine = create_engine(EngineSettings(kind="transformers", model=str(tmp_path), family="qwen3-vl"))
    with pytest.raises(ConfigError, match=str(tmp_path)):
        await engine.start()
    await engine.close()
