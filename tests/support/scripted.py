"""An engine that answers at once, or as a test's script says."""

import json
import math

from clipmill.clip import Answer, Token
from clipmill.engines import Model
from clipmill.families import FAMILIES

CAPTION = "A red square slides from the left edge to the right edge over a plain white ground, at an even speed."
TAG = {"primary_category": "general", "sub_tags": {"content_type": "animation", "scene": "a moving square"}}


def verdict(support):
    """The answer to a claim."""
    shares = {"Yes": support, "No": 1 - support}
    top = tuple(Token(word, math.log(share)) for word, share in shares.items() if share)
    return Answer(max(shares, key=shares.get), "length", prompt_tokens=100, completion_tokens=1, top_logprobs=top)


def recording(script=None, **options):
    """An engine that keeps its `requests`."""

    async def record(request):
        engine.requests.append(request)
        return await script(request) if script else None

    engine = ScriptedEngine(record, **options)
    engine.requests = []
    return engine


class ScriptedEngine:
    """`script` is `async (request) -> Answer | str | None`; None gives a good answer for the built-in recipes."""

    def __init__(self, script=None, capacity=64, context_length=16384):
        self.script = script
        self.capacity = capacity
        self.model = Model("scripted", "1", FAMILIES["qwen3-vl"], context_length, lambda text: len(text.encode()))
        self.closed = False

    async def start(self):
        return self.model

    async def generate(self, request):
        answer = await self.script(request) if self.script else None
        if answer is None:
            answer = verdict(0.9) if request.top_logprobs else json.dumps(TAG) if request.json_schema else CAPTION
        return Answer(answer, "stop", prompt_tokens=100, completion_tokens=20) if isinstance(answer, str) else answer

    async def check(self):
        pass

    async def close(self):
        self.closed = True
