"""Talk to a server that runs the model, and sort its failures by whose fault they are."""

import asyncio
import base64
import io
import json
import time
from typing import Any

import httpx
from PIL import Image

from clipmill.engines.protocol import rejected
from clipmill.errors import ConfigError, EngineBusy, EngineDead, EngineUnavailable
from clipmill.redact import redact_text
from clipmill.settings.engine import EngineSettings
from clipmill.storage.source import retry_after

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading a reply of another shape raises."""
_AWAY = (408, 429, 502, 503, 504)
_REQUEST_AT_FAULT = (400, 413, 422)
_CHECK_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 60


class Misconfigured(ConfigError, EngineDead):
    """The server will refuse every request. Whether at the start or later, the jobs stay pending."""


class ServerError(EngineUnavailable):
    """A 500, a time-out or the like, which may be the server's fault or the request's."""


class Server:
    """No message of it holds the API key, or the credentials in the address."""

    def __init__(self, settings: EngineSettings, example: str) -> None:
        url = _address(settings, example)
        key = settings.api_key.get_secret_value().strip() if settings.api_key else ""
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("CLIPMILL_ENGINE__API_KEY holds a line break or a character outside ASCII; copy it again")
        self.address = str(url.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        self._secrets = [secret for secret in (key, url.password) if secret]
        self._args = settings.args | {"max_model_len": None, "revision": None}  # these two are for clipmill
        self._paused_until = 0.0
        self._has_worked = False
        self._client = httpx.AsyncClient(
            base_url=self.address,
            params=url.params,
            auth=(url.username, url.password) if url.userinfo else None,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(settings.timeout_seconds, connect=_CHECK_SECONDS),
            limits=httpx.Limits(max_connections=None),
        )

    def with_args(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The user's arguments over ours. A null takes a field out."""
        return {name: value for name, value in (fields | self._args).items() if value is not None}

    async def get(self, path: str) -> httpx.Response:
        """A quick question. Raises EngineUnavailable if the server is away or busy; any other reply is returned."""
        return await self._send("GET", path, timeout=_CHECK_SECONDS)

    async def post(self, path: str, body: dict[str, Any], files: dict[str, Any] | None = None) -> dict[str, Any]:
        """With files the body is a form. Raises JobError, EngineUnavailable (such as ServerError) or Misconfigured."""
        sent: dict[str, Any] = {"data": body, "files": files}
        if not files:  # megabytes of frames
            sent = {
                "content": await asyncio.to_thread(json.dumps, body),
                "headers": {"Content-Type": "application/json"},
            }
        await asyncio.sleep(self._paused_until - time.monotonic())
        response = await self._send("POST", path, **sent)
        if response.is_server_error:
            raise ServerError(self.quote(response))
        if response.status_code in _REQUEST_AT_FAULT:
            raise rejected(self.quote(response))
        if not response.is_success:
            # An address that has worked is not misspelt: an ingress answers so while its routes change.
            if self._has_worked and response.status_code not in (401, 403):
                raise EngineUnavailable(str(self.refusal(response)))
            raise self.refusal(response)
        self._has_worked = True
        try:
            return dict(response.json())
        except (TypeError, ValueError):
            raise EngineUnavailable(f"{self.quote(response)}, which is not a JSON object") from None

    def quote(self, response: httpx.Response) -> str:
        return f"{self.address} answered {response.status_code}: {self._scrubbed(response.text)[:500]}"

    def refusal(self, response: httpx.Response) -> Misconfigured:
        check = "API_KEY" if response.status_code in (401, 403) else "BASE_URL and CLIPMILL_ENGINE__MODEL"
        return Misconfigured(f"{self.quote(response)}; check CLIPMILL_ENGINE__{check}")

    async def close(self) -> None:
        await self._client.aclose()

    async def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        if self._client.is_closed:
            raise EngineDead(f"the connection to {self.address} is closed")
        try:
            response = await self._client.request(method, path, **options)
        except httpx.RequestError as error:
            kind = ServerError if isinstance(error, httpx.ReadTimeout) else EngineUnavailable
            raise kind(f"{self.address} does not answer: {self._scrubbed(repr(error))}") from None
        if response.status_code in _AWAY:
            if pause := retry_after(response.headers):
                self._paused_until = time.monotonic() + min(pause, _LONGEST_PAUSE_SECONDS)
            if pause or response.status_code == 429:
                raise EngineBusy(self.quote(response))
            raise (ServerError if response.status_code == 504 else EngineUnavailable)(self.quote(response))
        return response

    def _scrubbed(self, text: str) -> str:
        """Some servers repeat the key that they refuse."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return redact_text(text)


def _address(settings: EngineSettings, example: str) -> httpx.URL:
    try:
        url = httpx.URL(settings.base_url or "")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        # The value is not shown, since credentials cannot be found in an address that cannot be read.
        raise ConfigError(f"the {settings.kind} engine needs CLIPMILL_ENGINE__BASE_URL, in the form {example}")
    return url


def jpeg_base64(frame: Any) -> str:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=95, subsampling="4:4:4")
    return base64.b64encode(buffer.getvalue()).decode()
