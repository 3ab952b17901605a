"""The `openai` engine: a remote server that speaks OpenAI's chat completions, such as `vllm serve`."""

import asyncio
import codecs
import re
import time
from dataclasses import replace
from typing import Any

import structlog

from clipmill.clip import MOST_TOP_LOGPROBS, Answer, Clip, Generation, Request, Token
from clipmill.engines.describe import describe_model, model_files
from clipmill.engines.files import ModelFiles
from clipmill.engines.frame_check import FrameCheck
from clipmill.engines.per_clip import PerClip
from clipmill.engines.plain_text import PlainText
from clipmill.engines.protocol import Model
from clipmill.engines.remote import MALFORMED, Misconfigured, Server, jpeg_base64
from clipmill.engines.template import template_source
from clipmill.engines.tokens import aligned
from clipmill.errors import ConfigError, EngineUnavailable, JobError
from clipmill.families import fill_last_group
from clipmill.families.recognise import recognise
from clipmill.settings.engine import EngineSettings

log = structlog.get_logger()

_TRUST = "--trust-request-mm-kwargs"
_WORDS_FOR_STOP = ("eos", "eos_token", "end_turn")
_NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
# For want of the model's template: models that think unless told not to, and servers that take the field for any.
_MAY_THINK = re.compile(r"qwen3|glm|internvl3|minicpm|gemma-?4|nemotron|vllm|sglang", re.IGNORECASE)
_PROBE_SECONDS = 10


class OpenAIEngine:
    def __init__(self, settings: EngineSettings) -> None:
        self.capacity = settings.remote_clips
        self._settings = settings
        self._server = Server(settings, "http://host:8000/v1")
        self._frames = PerClip(self._encode_frames)
        self._thinking_switch: dict[str, Any] = {}

    async def start(self) -> Model:
        served = await self._served()
        if served and self._settings.model not in served:
            await self._try_unlisted(list(served))
        model = await asyncio.to_thread(self._describe, served.get(self._settings.model, {}))
        self._family = model.family
        return replace(model, no_top_logprobs=await self._why_no_top_logprobs())

    async def generate(self, request: Request) -> Answer:
        began = time.monotonic()
        parts, options = await self._frames.of(request.clip) if request.clip else ([], {})
        render_seconds = time.monotonic() - began
        content = [*parts, {"type": "text", "text": self._plain(request.text)}]
        try:
            reply = await self._complete(content, **options, **_sampling(request))
        except JobError as error:
            raise _explained(error, sent_video="media_io_kwargs" in options) from None
        try:
            answer = replace(_answer(reply), render_seconds=render_seconds)
        except MALFORMED:
            log.warning("the server's reply is not a chat completion", keys=list(reply))
            return Answer("", "error")
        if self._settings.check_frames:
            await self._frame_check.check(request, answer)
        return answer

    async def check(self) -> None:
        await self._server.get("models")  # from a server without this route, a 404 is a sign of life too

    async def close(self) -> None:
        await self._server.close()

    async def _served(self) -> dict[str, dict[str, Any]]:
        """The server's models by name, or nothing if it does not list them."""
        response = await self._server.get("models")
        if response.status_code in (401, 403):
            await self._probe()  # a key may be good for completions alone
        try:
            return {str(entry["id"]): entry for entry in response.json()["data"]}
        except MALFORMED:
            return {}

    async def _try_unlisted(self, served: list[str]) -> None:
        """Some servers take aliases that they do not list, and some take any name."""
        try:
            await self._probe()
        except ConfigError as error:
            raise ConfigError(f"{error}; the server lists {', '.join(served[:20])}") from None
        log.warning("the server answers for a model that it does not list", model=self._settings.model, listed=served)

    async def _probe(self) -> None:
        try:
            await self._complete("Hi", max_tokens=1)
        except JobError as error:
            raise Misconfigured(f"even for a greeting, {error}; check CLIPMILL_ENGINE__MODEL and __ARGS") from None

    async def _why_no_top_logprobs(self) -> str | None:
        """A server that is busy or sick gets the benefit of the doubt, and the canary will show."""
        request = Request("Hi", None, Generation(max_tokens=1), top_logprobs=MOST_TOP_LOGPROBS)
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                answer = _answer(await self._complete(request.text, **_sampling(request)))
        except JobError as error:
            return f"the openai engine's server refuses `top_logprobs` ({error})"
        except (TimeoutError, EngineUnavailable, Misconfigured, *MALFORMED):
            return None
        return None if answer.top_logprobs else f"the openai engine's server, {self._server.address}, gives none"

    async def _complete(self, content: Any, **fields: Any) -> dict[str, Any]:
        body = {"model": self._settings.model, "messages": [{"role": "user", "content": content}], **fields}
        switch = self._thinking_switch
        try:
            return await self._server.post("chat/completions", self._server.with_args(body | switch))
        except JobError as error:
            if not any(field in error.message for field in switch):
                raise
        log.warning("the server refuses chat_template_kwargs, so the model cannot be told not to think")
        self._thinking_switch = {}
        return await self._complete(content, **fields)

    def _describe(self, entry: dict[str, Any]) -> Model:
        """vLLM's entry tells what it really loaded, and with what context."""
        settings = self._settings
        loaded = settings.model_copy(update={"model": str(entry.get("root") or settings.model)})
        if recognise(loaded.model, model_files(loaded).config()) is None:
            loaded = settings
        model = describe_model(loaded)
        files = model_files(loaded)
        tokenizer = files.tokenizer()
        self._plain = PlainText(tokenizer)
        self._frame_check = FrameCheck(self._server.address, model.family, tokenizer, self.generate)
        if _may_think(files, f"{settings.model} {model.family.name} {entry.get('root')} {entry.get('owned_by')}"):
            self._thinking_switch = _NO_THINKING
        limits = (entry.get("max_model_len"), settings.args.get("max_model_len"))
        return replace(
            model,
            name=settings.model,
            revision=settings.args.get("revision"),  # the server's may not be the one in our cache
            context_length=min((each for each in limits if isinstance(each, int)), default=model.context_length),
        )

    def _encode_frames(self, clip: Clip) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """The start of the message, and the fields of the request that go with it."""
        clip = fill_last_group(clip, self._family)
        layout = self._family.layout(clip)
        jpegs = map(jpeg_base64, clip.pixels)
        options: dict[str, Any] = {"mm_processor_kwargs": layout.processor_options} if layout.processor_options else {}
        if layout.video_metadata is None:
            return [
                {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{next(jpegs)}"}}
                if part["type"] == "image"
                else part
                for part in layout.parts
            ], options
        # Unless told otherwise, vLLM keeps 32 frames and takes them to be a second apart.
        options["media_io_kwargs"] = {"video": {**layout.video_metadata, "num_frames": -1, "do_sample_frames": False}}
        url = f"data:video/jpeg;base64,{','.join(jpegs)}"
        return [{"type": "video_url", "video_url": {"url": url}, "uuid": clip.key}], options


def _may_think(files: ModelFiles, names: str) -> bool:
    return "enable_thinking" in (template_source(files) or "") or _MAY_THINK.search(names) is not None


def _sampling(request: Request) -> dict[str, Any]:
    generation, plain = request.generation, Generation()
    fields: dict[str, Any] = {name: getattr(generation, name) for name in ("max_tokens", "temperature", "top_p")}
    # Strict servers refuse fields that they do not know, so these are sent only when they matter.
    for name in ("min_tokens", "top_k", "presence_penalty", "repetition_penalty", "seed", "logit_bias"):
        if getattr(generation, name) != getattr(plain, name):
            fields[name] = getattr(generation, name)
    if request.json_schema is not None:
        fields.pop("min_tokens", None)
        schema = {"name": "answer", "schema": request.json_schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    if request.logprobs or request.top_logprobs:
        fields["logprobs"] = True
    if request.top_logprobs:
        fields["top_logprobs"] = request.top_logprobs
    return fields


def _explained(error: JobError, sent_video: bool) -> Exception:
    advice = "for a server without video input, set CLIPMILL_ENGINE__FAMILY=images"
    if _TRUST in error.message:
        return Misconfigured(f"the server refuses the frames' times and sizes: start `vllm serve` with {_TRUST}")
    if sent_video and "video" in error.message.lower():
        return JobError(error.code, error.stage, f"{error}; {advice}")
    return error


def _answer(reply: dict[str, Any]) -> Answer:
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    text, reason = choice["message"].get("content") or "", str(choice.get("finish_reason") or "error")
    if not isinstance(text, str):
        raise TypeError(text)
    return Answer(
        text,
        "stop" if reason in _WORDS_FOR_STOP else reason,
        prompt_tokens=int(usage.get("prompt_tokens") or 0),
        completion_tokens=int(usage.get("completion_tokens") or 0),
        cached_tokens=int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
        tokens=_tokens(choice, text),
        top_logprobs=_top_logprobs(choice),
    )


def _top_logprobs(choice: dict[str, Any]) -> tuple[Token, ...]:
    try:
        first = choice["logprobs"]["content"][0]
        return tuple(Token(str(entry["token"]), float(entry["logprob"])) for entry in first["top_logprobs"])
    except MALFORMED:
        return ()


def _tokens(choice: dict[str, Any], text: str) -> tuple[Token, ...]:
    """An answer is good without its probabilities, which many servers leave out."""
    utf8 = codecs.getincrementaldecoder("utf-8")("replace")
    try:
        tokens = [
            Token(utf8.decode(bytes(entry.get("bytes") or entry["token"].encode())), float(entry["logprob"]))
            for entry in choice["logprobs"]["content"]
        ]
    except MALFORMED:
        return ()
    return aligned(tokens, text)
