"""Remote engines on OpenAI's other routes: transcriptions and embeddings."""

import asyncio
import io
import wave
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, ClassVar

from clipmill.clip import SOUND_RATE, Answer, Request, Role
from clipmill.concurrency import gather
from clipmill.engines.protocol import Model
from clipmill.engines.remote import MALFORMED, Misconfigured, Server, jpeg_base64
from clipmill.engines.roles import without_prompts
from clipmill.errors import EngineUnavailable, JobError
from clipmill.schema.timed import TimedText, timed_text
from clipmill.settings.engine import EngineSettings

_SIGLIP_TEXT_TOKENS = 64


class _RouteEngine(ABC):
    role: ClassVar[Role]

    def __init__(self, settings: EngineSettings) -> None:
        self.capacity = settings.remote_clips
        self._settings = settings
        self._server = Server(settings, "http://host:8000/v1")
        self._in_flight = asyncio.Semaphore(settings.remote_clips)

    async def start(self) -> Model:
        try:
            await self.generate(Request("a test"))
        except JobError as error:
            raise Misconfigured(f"even for a test, {error}; check CLIPMILL_ENGINE__MODEL and __ROLE") from None
        return without_prompts(self._settings, self.role)

    async def generate(self, request: Request) -> Answer:
        async with self._in_flight:
            try:
                return await self._ask(request)
            except MALFORMED as error:
                raise EngineUnavailable(f"{self._server.address} gave a reply of the wrong form: {error!r}") from None

    @abstractmethod
    async def _ask(self, request: Request) -> Answer: ...

    async def check(self) -> None:
        await self._server.get("models")

    async def close(self) -> None:
        await self._server.close()


class TranscriptionsEngine(_RouteEngine):
    role = Role.TRANSCRIBE
    _format = "verbose_json"

    async def start(self) -> Model:
        with suppress(Misconfigured):
            return await super().start()
        self._format = "json"  # Of the models behind this route, few but Whisper can time their words.
        return await super().start()

    async def _ask(self, request: Request) -> Answer:
        with wave.open(file := io.BytesIO(), "wb") as sound:
            sound.setparams((1, 2, SOUND_RATE, 0, "NONE", ""))
            sound.writeframes((request.samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
        fields = {
            "model": self._settings.model,
            "language": request.language,
            "temperature": request.generation.temperature,
            "response_format": self._format,
        }
        files = {"file": ("speech.wav", file.getvalue(), "audio/wav")}
        reply = await self._server.post("audio/transcriptions", self._server.with_args(fields), files)
        segments: list[TimedText] = []
        with suppress(*MALFORMED):  # The pauses give the times where the server gives none.
            segments = [timed_text(each["start"], each["end"], each["text"] or "") for each in reply["segments"]]
        return Answer((reply["text"] or "").strip(), "stop", segments=tuple(segments), language=reply.get("language"))


class EmbeddingsEngine(_RouteEngine):
    """A frame goes as a chat message, which is vLLM's addition to the route."""

    role = Role.EMBED

    async def start(self) -> Model:
        names = self._settings.model
        with suppress(*MALFORMED):  # vLLM tells what it really loaded
            served = (await self._server.get("models")).json()["data"]
            names += "".join(str(entry["root"]) for entry in served if entry["id"] == self._settings.model)
        self._is_siglip = "siglip" in names.lower()
        return await super().start()

    async def _ask(self, request: Request) -> Answer:
        if request.clip:
            return Answer("", "stop", vectors=tuple(await gather(map(self._of_frame, request.clip.pixels))))
        if not self._is_siglip:
            return Answer("", "stop", vectors=((await self._embed(input=request.text))[0],))
        # SigLIP was trained on lower case, and reads the last position, so its padding must be there.
        vector, tokens = await self._embed(input=request.text.lower(), padding="max_length", truncate_prompt_tokens=-1)
        if 0 < tokens < _SIGLIP_TEXT_TOKENS:
            raise Misconfigured(f"{self._server.address} does not pad texts as SigLIP needs; use a newer vLLM")
        return Answer("", "stop", vectors=(vector,))

    async def _of_frame(self, frame: Any) -> list[float]:
        url = f"data:image/jpeg;base64,{await asyncio.to_thread(jpeg_base64, frame)}"
        content = [{"type": "image_url", "image_url": {"url": url}}]
        return (await self._embed(messages=[{"role": "user", "content": content}]))[0]

    async def _embed(self, **fields: Any) -> tuple[list[float], int]:
        body = self._server.with_args({"model": self._settings.model, "encoding_format": "float", **fields})
        reply = await self._server.post("embeddings", body)
        return [*map(float, reply["data"][0]["embedding"])], int((reply.get("usage") or {}).get("prompt_tokens") or 0)
