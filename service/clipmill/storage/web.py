"""HTTP and HTTPS. Every connection goes to an address that was checked, so a name cannot be resolved twice."""

import base64
import re
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property, partial
from ipaddress import ip_address

import httpx

from clipmill.concurrency import in_background
from clipmill.errors import Code, JobError, Stage
from clipmill.redact import redact_url
from clipmill.settings.sources import SourceSettings
from clipmill.storage.addresses import is_store_endpoint, may_reach
from clipmill.storage.remote import RangeResponse
from clipmill.storage.source import (
    CONNECT_SECONDS,
    STALL_SECONDS,
    NoSuchHost,
    WebPage,
    code_of_status,
    fetch_error,
    retry_after,
    status_error,
)

_MOST_REDIRECTS = 10
_KEPT_CONNECTIONS = 128
_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_TIMEOUTS = httpx.Timeout(STALL_SECONDS, connect=CONNECT_SECONDS).as_dict()
_HOST = re.compile(r"[\w.:-]+")
_CONTENT_RANGE = re.compile(r"bytes[ =](\d{1,18})-\d+/(\d{1,18})")


class Web:
    """Uses transports rather than a client, which would add proxies, cookies shared between jobs, and logged URLs."""

    def __init__(self, settings: SourceSettings, read_anything: bool) -> None:
        self._settings = settings
        self._read_anything = read_anything
        self._idle: list[tuple[str, httpx.AsyncHTTPTransport]] = []  # each with its host, the latest last

    @asynccontextmanager
    async def fetch(
        self, url: str, start: int, stop: int, conditions: Mapping[str, str]
    ) -> AsyncIterator[RangeResponse | None]:
        name = redact_url(url)
        try:
            async with AsyncExitStack() as stack:
                response = await self._get(url, {"Range": f"bytes={start}-{stop - 1}", **conditions}, stack)
                sent = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
                if response.status_code == 416 or (
                    response.status_code == 206 and not (sent and int(sent[1]) == start)
                ):
                    await stack.aclose()  # the file is shorter than that, or the server is poor at ranges
                    response, sent = await self._get(url, {}, stack), None
                status, headers = response.status_code, response.headers
                if status == 206 and sent:
                    chunks = response.aiter_raw() if start else _unless_a_page(name, response)
                    yield RangeResponse(chunks, int(sent[2]), headers.get("ETag"))
                elif status in (200, 203, 204):
                    size = int(length) if (length := headers.get("Content-Length", "")).isdecimal() else None
                    stated = {ask: headers[tag] for tag, ask in _CONDITIONS.items() if tag in headers}
                    usable = {ask: value for ask, value in stated.items() if value.isascii()}
                    chunks = _unless_a_page(name, response)
                    yield RangeResponse(chunks, size, headers.get("ETag"), whole=True, conditions=usable)
                elif status == 304 and conditions:
                    yield None
                else:
                    raise await self._refusal(name, response)
        except (httpx.InvalidURL, httpx.LocalProtocolError, UnicodeError):
            raise fetch_error(Code.SOURCE_NOT_FOUND, "the URL, or one that it redirects to, is malformed") from None
        except httpx.TransportError as error:
            # A protocol error quotes what the server sent, which may echo the URL's signature.
            detail = str(error) if isinstance(error, httpx.NetworkError) else type(error).__name__
            raise fetch_error(Code.SOURCE_UNAVAILABLE, f"cannot fetch {name}: {detail or 'dropped'}") from None

    async def _refusal(self, name: str, response: httpx.Response) -> Exception:
        status = response.status_code
        hint = "; a presigned link may have expired" if code_of_status(status) is Code.SOURCE_DENIED else ""
        message = f"{name} answered {status} {httpx.codes.get_reason_phrase(status)}{hint}"
        return status_error(status, message, retry_after(response.headers))

    async def _get(self, first: str, headers: dict[str, str], stack: AsyncExitStack) -> httpx.Response:
        url = httpx.URL(first)
        for _ in range(_MOST_REDIRECTS + 1):
            response = await self._send(url, headers, stack)
            if not response.has_redirect_location:
                return response
            await stack.aclose()
            url = url.join(response.headers["Location"])
            if url.scheme not in ("http", "https"):
                raise fetch_error(Code.SOURCE_FORBIDDEN, f"the URL redirects to a {url.scheme}: URL, which is not HTTP")
        raise fetch_error(Code.SOURCE_NOT_FOUND, f"{redact_url(first)} redirects more than {_MOST_REDIRECTS} times")

    async def _send(self, url: httpx.URL, headers: dict[str, str], stack: AsyncExitStack) -> httpx.Response:
        host = url.raw_host.decode()
        if not _HOST.fullmatch(host) or not 0 < (url.port or 1) < 65536:
            raise httpx.InvalidURL("no such host or port")
        headers = {"Host": url.netloc.decode(), "Accept-Encoding": "identity", "User-Agent": "clipmill", **headers}
        if url.userinfo:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()

        async def send(address: str) -> httpx.Response:
            extensions = {"timeout": _TIMEOUTS, "sni_hostname": host}
            request = httpx.Request("GET", url.copy_with(host=address), headers=headers, extensions=extensions)
            response = await transport.handle_async_request(request)
            stack.push_async_callback(response.aclose)
            return response

        *first, last = await self._addresses(url.scheme, host, url.port)
        transport = await stack.enter_async_context(self._transport(host))
        for address in first:
            try:
                return await send(address)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue
        return await send(last)

    async def _addresses(self, scheme: str, host: str, port: int | None) -> list[str]:
        try:
            # Not in the loop's few threads, which slow name servers would fill.
            answers = await in_background(partial(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM))
        except OSError as error:
            kind = NoSuchHost if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA) else JobError
            raise kind(Code.SOURCE_UNAVAILABLE, Stage.FETCH, f"cannot resolve {host}: {error.strerror}") from None
        found = list(dict.fromkeys(str(answer[4][0]) for answer in answers))
        if self._read_anything or is_store_endpoint(scheme, host, port, self._settings.stores.values()):
            return found
        if allowed := [address for address in found if may_reach(ip_address(address), self._settings.allowed_networks)]:
            return allowed
        raise fetch_error(
            Code.SOURCE_FORBIDDEN,
            f"{host} is private, loopback or link-local; add its network to CLIPMILL_SOURCES__ALLOWED_NETWORKS",
        )

    @asynccontextmanager
    async def _transport(self, host: str) -> AsyncIterator[httpx.AsyncHTTPTransport]:
        """It serves one name, which its certificate proved, and one request at a time: httpx's pool scales badly."""
        kept = next((at for at in reversed(range(len(self._idle))) if self._idle[at][0] == host), None)
        if kept is None:
            transport = httpx.AsyncHTTPTransport(verify=self._tls, limits=httpx.Limits(max_connections=1))
        else:
            _, transport = self._idle.pop(kept)
        try:
            yield transport
        except BaseException:
            # A request that is cancelled while it connects can leave httpx's one connection taken for ever.
            await transport.aclose()
            raise
        self._idle.append((host, transport))
        await self.close(keep=_KEPT_CONNECTIONS)

    async def close(self, keep: int = 0) -> None:
        while len(self._idle) > keep:
            await self._idle.pop(0)[1].aclose()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()


async def _unless_a_page(name: str, response: httpx.Response) -> AsyncIterator[bytes]:
    """Some servers call any file HTML, so its first bytes must agree."""
    doubtful = "html" in response.headers.get("Content-Type", "").lower()
    async for chunk in response.aiter_raw():
        if doubtful and chunk.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            raise WebPage(Code.VIDEO_UNREADABLE, Stage.FETCH, f"{name} answered with an HTML page, and not a video")
        doubtful = False
        yield chunk
