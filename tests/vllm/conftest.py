import shutil

import pytest


@pytest.fixture(scope="session")
def judge(tiny_qwen, tmp_path_factory):
    """The tiny model, changed so that its likeliest tokens are always Y and N, or y and n, in shares that vary."""
    import torch
    from transformers import AutoModelForImageTextToText

    shutil.copytree(tiny_qwen, path := tmp_path_factory.mktemp("judge") / "model")
    model = AutoModelForImageTextToText.from_pretrained(path)
    with torch.no_grad():
        rows = model.lm_head.weight
        common, verdict = rows[0].clone(), rows[1].clone()
        rows[:256] *= 0.01
        for letter, case, sign in (("Y", 1, 1), ("N", 1, -1), ("y", -1, 1), ("n", -1, -1)):
            rows[ord(letter)] = 8 * case * common + sign * verdict
    model.save_pretrained(path)
    return path


@pytest.fixture
def received(engine, monkeypatch):
    """The requests that reach vLLM's engine core."""
    core, requests = engine.resident.llm.engine_core, []
    send = core.add_request_async

    async def spy(request):
        requests.append(request)
        await send(request)

    monkeypatch.setattr(core, "add_request_async", spy)
    return requests
