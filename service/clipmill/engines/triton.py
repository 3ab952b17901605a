"""The `triton` engine: a model on NVIDIA's Triton server, behind the vLLM backend, which takes images and no video."""

import asyncio
import json
import time
from dataclasses import replace
from typing import Any

from clipmill.clip import Answer, Request, Token
from clipmill.engines.describe import describe_model, model_files
from clipmill.engines.frame_check import FrameCheck
from clipmill.engines.per_clip import PerClip
from clipmill.engines.plain_text import PlainText
from clipmill.engines.protocol import Model, check_fits, rejected
from clipmill.engines.remote import Misconfigured, Server, jpeg_base64
from clipmill.engines.template import ChatTemplate
from clipmill.engines.tokens import aligned
from clipmill.errors import ConfigError, EngineUnavailable, JobError
from clipmill.families import Layout, message_content
from clipmill.settings.engine import EngineSettings

_EXAMPLE = "http://host:8000/v2/models/NAME"
_FLAGS = ("exclude_input_in_output", "return_finish_reason", "return_num_input_tokens", "return_num_output_tokens")
_INPUTS = {"text_input", "image", "sampling_parameters", "return_logprobs", *_FLAGS}
_SAMPLING = ("max_tokens", "min_tokens", "temperature", "top_p", "top_k", "presence_penalty", "repetition_penalty")


class TritonEngine:
    def __init__(self, settings: EngineSettings) -> None:
        self.capacity = settings.remote_clips
        self._settings = settings
        self._server = Server(settings, _EXAMPLE)
        if "/v2/models/" not in self._server.address:
            raise ConfigError(f"CLIPMILL_ENGINE__BASE_URL is {self._server.address}; name the model, as in {_EXAMPLE}")
        self._images = PerClip(lambda clip: [jpeg_base64(frame) for frame in clip.pixels])

    async def start(self) -> Model:
        await self.check()
        await self._check_inputs()
        self._model = await asyncio.to_thread(self._describe)
        return self._model

    async def generate(self, request: Request) -> Answer:
        if request.generation.logit_bias:
            raise rejected("Triton's vLLM backend cannot read a logit_bias; take it out of the recipe")
        check_fits(self._model, self._model.count_tokens(request.text), request)
        began = time.monotonic()
        family, clip = self._model.family, request.clip
        content = message_content(family, family.layout(clip) if clip else Layout([]), self._plain(request.text))
        inputs = {
            "text_input": self._template.prompt(content).removeprefix(self._opening),
            "return_logprobs": request.logprobs or request.top_logprobs > 0,
        }
        if clip:
            inputs["image"] = await self._images.of(clip)
        render_seconds = time.monotonic() - began
        try:
            reply = await self._generate(inputs, _sampling(request))
        except JobError:
            # Triton's status does not tell a request that vLLM refuses from a model that has died.
            await self._probe()
            raise
        try:
            answer = replace(_answer(reply, request), render_seconds=render_seconds)
        except (LookupError, TypeError, ValueError):
            return Answer("", "error")
        if self._settings.check_frames:
            await self._frame_check.check(request, answer)
        return answer

    async def check(self) -> None:
        response = await self._server.get("ready")
        if response.status_code in (401, 403):
            raise self._server.refusal(response)
        if not response.is_success:
            raise EngineUnavailable(f"{self._server.address} is not ready: Triton is loading it, or has no such model")

    async def close(self) -> None:
        await self._server.close()

    async def _check_inputs(self) -> None:
        response = await self._server.get("config")
        try:
            missing = _INPUTS - {each["name"] for each in response.json()["input"]}
        except (LookupError, TypeError, ValueError):
            return  # a gateway may hide this route
        if missing:
            raise ConfigError(
                f"{self._server.address} lacks the inputs {', '.join(sorted(missing))}: "
                "serve the model with a recent release of Triton's vLLM backend"
            )

    def _describe(self) -> Model:
        files = model_files(self._settings, download=True)
        model = describe_model(self._settings, files)
        self._template = ChatTemplate(files)
        self._template.prompt(message_content(model.family, Layout([{"type": "image"}]), "Hi"))  # fails early
        tokenizer = files.tokenizer()
        self._plain = PlainText(tokenizer)
        self._frame_check = FrameCheck(self._server.address, model.family, tokenizer, self.generate)
        # The server's tokenizer adds this, and some templates hold it too.
        self._opening = "".join(tokenizer.encode("").tokens) if tokenizer else ""
        return replace(model, revision=files.revision)  # the server's may not be the one in our cache

    async def _probe(self) -> None:
        await self.check()
        try:
            await self._generate({"text_input": "Hi"}, {"max_tokens": 1})
        except JobError as error:
            raise EngineUnavailable(f"the model fails even a greeting: {error}") from None

    async def _generate(self, inputs: dict[str, Any], sampling: dict[str, Any]) -> dict[str, Any]:
        parameters = {"sampling_parameters": json.dumps(self._server.with_args(sampling))}
        try:
            return await self._server.post("generate", inputs | dict.fromkeys(_FLAGS, True) | parameters)
        except Misconfigured:
            await self.check()  # a model that is unloaded for now also gives a 404
            raise


def _sampling(request: Request) -> dict[str, Any]:
    """The backend makes vLLM's SamplingParams of these."""
    sampling = {name: getattr(request.generation, name) for name in (*_SAMPLING, "seed")}
    if request.json_schema is not None:
        sampling |= {"min_tokens": 0, "structured_outputs": json.dumps({"json": request.json_schema})}
    if request.logprobs or request.top_logprobs:
        sampling["logprobs"] = request.top_logprobs  # 0 is the chosen token alone
    return sampling


def _answer(reply: dict[str, Any], request: Request) -> Answer:
    text = reply["text_output"]
    # At each place vLLM lists the chosen token first.
    places = [
        tuple(Token(each["decoded_token"] or "", each["logprob"]) for each in place.values())
        for place in json.loads(reply.get("logprobs", "null")) or []
    ]
    return Answer(
        text,
        reply["finish_reason"],
        prompt_tokens=reply["num_input_tokens"],
        completion_tokens=reply["num_output_tokens"],
        tokens=aligned([place[0] for place in places], text),
        top_logprobs=places[0] if places and request.top_logprobs else (),
    )
