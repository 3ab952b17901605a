"""The `openai` engine: a remote server that speaks OpenAI's chat completions, such as `vllm serve`."""

import asyncio
import base64
import codecs
import io
import json
import time
from dataclasses import replace
from typing import Any

import httpx
from PIL import Image

from clipmill.clip import Answer, Clip, Generation, Request, Token
from clipmill.engines.describe import describe_model, model_files
from clipmill.engines.per_clip import PerClip
from clipmill.engines.plain_text import PlainText
from clipmill.engines.protocol import Model, rejected
from clipmill.engines.schema import enforceable
from clipmill.errors import ConfigError, EngineDead, EngineUnavailable
from clipmill.families import fill_last_group
from clipmill.redact import redact_text
from clipmill.settings.engine import EngineSettings

_REQUEST_AT_FAULT = (400, 413, 422)
_CHECK_SECONDS = 10


class _ServerError(EngineUnavailable):
    """A 500, which may be the server's fault or the request's."""


class OpenAIEngine:
    def __init__(self, settings: EngineSettings) -> None:
        if not (settings.base_url or "").startswith(("http://", "https://")):
            raise ConfigError("the openai engine needs CLIPMILL_ENGINE__BASE_URL, such as http://host:8000/v1")
        self.capacity = settings.remote_clips
        self._settings = settings
        self._where = redact_text(str(settings.base_url))
        self._client = httpx.AsyncClient(
            base_url=str(settings.base_url),
            headers={"Authorization": f"Bearer {settings.api_key.get_secret_value()}"} if settings.api_key else {},
            timeout=httpx.Timeout(settings.timeout_seconds, connect=_CHECK_SECONDS),
            limits=httpx.Limits(max_connections=None),
        )
        self._frames = PerClip(self._encode_frames)

    async def start(self) -> Model:
        try:
            listing = await self._call("GET", "models", timeout=_CHECK_SECONDS)
        except EngineDead as error:
            raise ConfigError(str(error)) from None
        served = {entry["id"]: entry for entry in listing.get("data", [])}
        if (entry := served.get(self._settings.model)) is None:
            raise ConfigError(
                f"{self._where} does not serve {self._settings.model!r}; "
                f"set CLIPMILL_ENGINE__MODEL to one of: {', '.join(served)}"
            )
        # vLLM tells what it really loaded, and with what context.
        loaded = self._settings.model_copy(update={"model": entry.get("root") or self._settings.model})
        model = await asyncio.to_thread(describe_model, loaded)
        self._plain = PlainText(await asyncio.to_thread(model_files(loaded).tokenizer))
        self._family = model.family
        limits = [limit for limit in (entry.get("max_model_len"), loaded.args.get("max_model_len")) if limit]
        return replace(
            model,
            name=self._settings.model,
            revision=loaded.args.get("revision"),  # the server's may not be the one in our cache
            context_length=min(limits, default=model.context_length),
        )

    async def generate(self, request: Request) -> Answer:
        began = time.monotonic()
        parts, options = await self._frames.of(request.clip) if request.clip else ([], {})
        body = {
            "model": self._settings.model,
            "messages": [{"role": "user", "content": [*parts, {"type": "text", "text": self._plain(request.text)}]}],
            **options,
            **_sampling(request),
            **{key: value for key, value in self._settings.args.items() if key not in ("max_model_len", "revision")},
        }
        content = await asyncio.to_thread(json.dumps, body)
        render_seconds = time.monotonic() - began
        try:
            reply = await self._complete(content)
        except _ServerError:
            # If the server can answer something else, this request must not be sent again for ever.
            probe = {"model": self._settings.model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
            await self._complete(json.dumps(probe))
            return Answer("", "error")
        try:
            return replace(_answer(reply), render_seconds=render_seconds)
        except (AttributeError, LookupError, TypeError):
            return Answer("", "error")

    async def check(self) -> None:
        await self._call("GET", "models", timeout=_CHECK_SECONDS)

    async def close(self) -> None:
        await self._client.aclose()

    async def _complete(self, body: str) -> dict[str, Any]:
        return await self._call("POST", "chat/completions", content=body, headers={"Content-Type": "application/json"})

    async def _call(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        if self._client.is_closed:
            raise EngineDead("the openai engine is closed")
        try:
            response = await self._client.request(method, path, **options)
        except httpx.RequestError as error:
            raise EngineUnavailable(f"{self._where} does not answer: {redact_text(repr(error))}") from None
        if response.is_success:
            try:
                return dict(response.json())
            except (TypeError, ValueError):
                raise EngineUnavailable(f"{self._where} answered {path} with something other than JSON") from None
        said = redact_text(f"{self._where} answered {path} with {response.status_code}: {response.text[:500]}")
        if response.status_code == 500:
            raise _ServerError(said)
        if response.is_server_error or response.status_code in (408, 429):
            raise EngineUnavailable(said)
        if method == "POST" and response.status_code in _REQUEST_AT_FAULT:
            raise rejected(said)
        raise EngineDead(f"{said}; check CLIPMILL_ENGINE__BASE_URL, __MODEL and __API_KEY")

    def _encode_frames(self, clip: Clip) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """The start of the message, and the fields of the request that go with it."""
        clip = fill_last_group(clip, self._family)
        layout = self._family.layout(clip)
        jpegs = map(_jpeg, clip.pixels)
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


def _jpeg(frame: Any) -> str:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=95, subsampling="4:4:4")
    return base64.b64encode(buffer.getvalue()).decode()


def _sampling(request: Request) -> dict[str, Any]:
    generation, plain = request.generation, Generation()
    fields: dict[str, Any] = {name: getattr(generation, name) for name in ("max_tokens", "temperature", "top_p")}
    # Strict servers refuse fields that they do not know, so these are sent only when they matter.
    for name in ("min_tokens", "top_k", "presence_penalty", "repetition_penalty", "seed", "logit_bias"):
        if getattr(generation, name) != getattr(plain, name):
            fields[name] = getattr(generation, name)
    if request.json_schema is not None:
        fields.pop("min_tokens", None)
        schema = {"name": "answer", "schema": enforceable(request.json_schema)}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    if request.logprobs:
        fields["logprobs"] = True
    return fields


def _answer(reply: dict[str, Any]) -> Answer:
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    text = choice["message"].get("content") or ""
    return Answer(
        text,
        choice.get("finish_reason") or "error",
        prompt_tokens=usage.get("prompt_tokens") or 0,
        completion_tokens=usage.get("completion_tokens") or 0,
        cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        tokens=_tokens((choice.get("logprobs") or {}).get("content") or [], text),
    )


def _tokens(entries: list[dict[str, Any]], text: str) -> tuple[Token, ...]:
    """Nothing, unless the server's pieces join up to the text."""
    utf8 = codecs.getincrementaldecoder("utf-8")("replace")
    tokens, at = [], 0
    for entry in entries:
        piece = utf8.decode(bytes(entry.get("bytes") or entry["token"].encode()))
        # The list also holds what the text leaves out, such as the end token.
        piece = piece if text.startswith(piece, at) else ""
        tokens.append(Token(piece, entry["logprob"]))
        at += len(piece)
    return tuple(tokens) if at == len(text) else ()
