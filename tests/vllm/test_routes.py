"""Speech and embeddings against a real `vllm serve`, with real weights."""

import sys
from contextlib import asynccontextmanager

import numpy as np
import pytest

from clipmill.clip import Request
from clipmill.engines import create_engine
from clipmill.recipes.kinds.embed import unit_mean
from clipmill.settings.engine import EngineSettings
from devtools.tiny_qwen import VLLM_CPU_ARGS
from tests.engines.contract import make_clip
from tests.support.servers import after_jpeg, free_port, running
from tests.support.speech import SIGLIP, WHISPER, sound_of


@asynccontextmanager
async def started(**settings):
    engine = create_engine(EngineSettings(**settings))
    try:
        await engine.start()
        yield engine
    finally:
        await engine.close()


@asynccontextmanager
async def served(model, role, log, *flags):
    port = free_port()
    command = [
        *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model, "--served-model-name=mine", *flags),
        *("--host=127.0.0.1", f"--port={port}"),
        *(f"--{name}".replace("_", "-") + ("" if v is True else f"={v}") for name, v in VLLM_CPU_ARGS.items()),
    ]
    with running(command, f"http://127.0.0.1:{port}/health", log):
        async with started(kind="openai", model="mine", role=role, base_url=f"http://127.0.0.1:{port}/v1") as engine:
            yield engine


async def test_the_transcriptions_route_gives_words_times_and_the_language(tmp_path):
    sound = sound_of(3, {0.3: "A small dog is in the garden."})
    async with served(WHISPER["model"], "transcribe", tmp_path / "log") as engine:
        answers = [await engine.generate(Request("", sound=sound, language=language)) for language in (None, "en")]
    for answer in answers:
        [segment] = answer.segments
        assert (segment["text"].strip(), answer.language) == ("A small dog is in the garden.", "en")
        assert segment["end_seconds"] == pytest.approx(2.2, abs=1)


async def test_the_embeddings_route_gives_the_vectors_that_transformers_gives(tmp_path):
    clip, text = make_clip((0,), 224, 224), Request("A Robot pours a drink")
    async with served(SIGLIP["model"], "embed", tmp_path / "log", "--runner=pooling") as engine:
        remote = [await engine.generate(request) for request in (Request("", clip), text)]
    async with started(**SIGLIP, role="embed") as engine:
        local = [await engine.generate(request) for request in (Request("", after_jpeg(clip)), text)]
    for theirs, ours in zip(remote, local, strict=True):
        assert np.dot(unit_mean(theirs.vectors), unit_mean(ours.vectors)) == pytest.approx(1, abs=0.001)
