"""HTTP and HTTPS. Every connection goes to an address that was checked, so a name cannot be resolved twice."""

import base64
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from ipaddress import ip_address

import httpx

from clipmill.errors import Code
from clipmill.redact import redact_url
from clipmill.settings.sources import SourceSettings
from clipmill.storage.addresses import is_store_endpoint, may_reach
from clipmill.storage.remote import Reply
from clipmill.storage.source import CONNECT_SECONDS, STALL_SECONDS, code_of_status, fetch_error

_MOST_REDIRECTS = 10
_KEPT_HOSTS = 16
_TIMEOUTS = httpx.Timeout(STALL_SECONDS, connect=CONNECT_SECONDS).as_dict()
_HOST = re.compile(r"[\w.:-]+")
_CONTENT_RANGE = re.compile(r"bytes[ =](\d{1,18})-\d+/(\d{1,18})")


class Web:
    """Uses transports rather than a client, which would add proxies, cookies shared between jobs, and logged URLs."""

    def __init__(self, settings: SourceSettings, read_anything: bool) -> None:
        self._settings = settings
        self._read_anything = read_anything
        self._transports: dict[str, httpx.HTTPTransport] = {}

    @contextmanager
    def fetch(self, url: str, start: int, stop: int) -> Iterator[Reply]:
        name = redact_url(url)
        try:
            response = self._get(url, {"Range": f"bytes={start}-{stop - 1}"})
            sent = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            if response.status_code == 416 or (response.status_code == 206 and not (sent and int(sent[1]) == start)):
                response.close()  # the file is shorter than that, or the server is poor at ranges
                response, sent = self._get(url, {}), None
            with closing(response):
                status, etag = response.status_code, response.headers.get("ETag")
                if status == 206 and sent:
                    yield Reply(response.iter_raw(), int(sent[2]), etag)
                elif status in (200, 203, 204):
                    length = response.headers.get("Content-Length", "")
                    yield Reply(response.iter_raw(), int(length) if length.isdecimal() else None, etag, whole=True)
                else:
                    code = code_of_status(status)
                    hint = "; a presigned link may have expired" if code is Code.SOURCE_DENIED else ""
                    raise fetch_error(code, f"{name} answered {status} {httpx.codes.get_reason_phrase(status)}{hint}")
        except (httpx.InvalidURL, httpx.LocalProtocolError, UnicodeError):
            raise fetch_error(Code.SOURCE_NOT_FOUND, "the URL, or one that it redirects to, is malformed") from None
        except httpx.TransportError as error:
            # A protocol error quotes what the server sent, which may echo the URL's signature.
            detail = str(error) if isinstance(error, httpx.NetworkError) else type(error).__name__
            raise fetch_error(Code.SOURCE_UNAVAILABLE, f"cannot fetch {name}: {detail or 'dropped'}") from None

    def _get(self, first: str, headers: dict[str, str]) -> httpx.Response:
        url = httpx.URL(first)
        for _ in range(_MOST_REDIRECTS + 1):
            response = self._send(url, headers)
            if not response.has_redirect_location:
                return response
            response.close()
            url = url.join(response.headers["Location"])
            if url.scheme not in ("http", "https"):
                raise fetch_error(Code.SOURCE_FORBIDDEN, f"the URL redirects to a {url.scheme}: URL, which is not HTTP")
        raise fetch_error(Code.SOURCE_NOT_FOUND, f"{redact_url(first)} redirects more than {_MOST_REDIRECTS} times")

    def _send(self, url: httpx.URL, headers: dict[str, str]) -> httpx.Response:
        host = url.raw_host.decode()
        if not _HOST.fullmatch(host) or not 0 < (url.port or 1) < 65536:
            raise httpx.InvalidURL("no such host or port")
        headers = {"Host": url.netloc.decode(), "Accept-Encoding": "identity", "User-Agent": "clipmill", **headers}
        if url.userinfo:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()

        def send(address: str) -> httpx.Response:
            extensions = {"timeout": _TIMEOUTS, "sni_hostname": host}
            request = httpx.Request("GET", url.copy_with(host=address), headers=headers, extensions=extensions)
            return self._transport(host).handle_request(request)

        *first, last = self._addresses(url.scheme, host, url.port)
        for address in first:
            try:
                return send(address)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue
        return send(last)

    def _addresses(self, scheme: str, host: str, port: int | None) -> list[str]:
        try:
            answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except OSError as error:
            raise fetch_error(Code.SOURCE_UNAVAILABLE, f"cannot resolve {host}: {error.strerror}") from None
        found = list(dict.fromkeys(str(answer[4][0]) for answer in answers))
        if self._read_anything or is_store_endpoint(scheme, host, port, self._settings.stores.values()):
            return found
        if allowed := [address for address in found if may_reach(ip_address(address), self._settings.allowed_networks)]:
            return allowed
        raise fetch_error(
            Code.SOURCE_FORBIDDEN,
            f"{host} is private, loopback or link-local; add its network to CLIPMILL_SOURCES__ALLOWED_NETWORKS",
        )

    def _transport(self, host: str) -> httpx.HTTPTransport:
        """One for each name, since a connection whose certificate proved one name must not serve another."""
        kept = self._transports.pop(host, None)
        self._transports[host] = kept or httpx.HTTPTransport(verify=self._tls)
        if len(self._transports) > _KEPT_HOSTS:
            self._transports.pop(next(iter(self._transports))).close()
        return self._transports[host]

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()
