"""Named object stores, and whose fault it is when one of them refuses."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, lru_cache, partial
from typing import Any, Self
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx
import obstore
from obstore.exceptions import BaseError, GenericError

from clipmill.errors import Code, JobError, Stage, StoreDown
from clipmill.settings.sources import SourceSettings, StoreSettings
from clipmill.storage.clients import NoCredentials, make_client
from clipmill.storage.remote import RangeResponse
from clipmill.storage.source import NoSuchFile, fetch_error, retry_after, status_error
from clipmill.storage.web import Web

_BUCKET = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,253}[A-Za-z0-9])?")
_HOST_LABEL = re.compile(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]")
_ABSENT = "clipmill-probe"
_KEPT_CLIENTS = 64
# The probe names an object that is not there, so any refusal but these is about the worker or its settings.
_MAY_NOT_READ = ("", "AccessDenied", "AuthorizationPermissionMismatch")
_NO_SUCH_NAME = ("InvalidBucketName", "InvalidResourceName")
_THROTTLED = ("SlowDown", "ServerBusy")
FAILURES = (BaseError, OSError, ValueError, NoCredentials)


@dataclass(frozen=True)
class Refusal:
    """What can be told of an error. Its own text is never passed on: a store's answer may quote the credentials."""

    status: int | None
    word: str
    retry_after: float = 0

    @classmethod
    def of(cls, error: Exception) -> Self:
        text = str(error)
        if isinstance(error, NoCredentials):
            return cls(None, "no credentials; give it keys, or set `anonymous`")
        if "redirect without LOCATION" in text:
            return cls(301, "the bucket is in another region")
        if status := re.search(r"status(?: code)?: (\d{3})", text):
            word = re.search(r'<Code>(\w+)</Code>|"Code": ?"(\w+)"', text)
            return cls(int(status[1]), (word[1] or word[2]) if word else "")
        cause = re.search(r"(?i)connection refused|timed ?out|dns error|certificate|credential|token|config", text)
        return cls(None, f"no usable answer ({cause[0].lower()})" if cause else "no usable answer")

    @classmethod
    def of_read(cls, error: Exception) -> Self:
        """When an object is read, the store's own 403 and 404 come with types of their own."""
        refusal = cls.of(error)
        if isinstance(error, GenericError) and refusal.status in (403, 404):
            return cls(None, f"the look-up of its role or token got {refusal}")
        return refusal

    @property
    def is_of_object(self) -> bool:
        """Whether a store that works could answer so."""
        return self.status == 404 or (self.status == 403 and self.word in _MAY_NOT_READ) or self.word in _NO_SUCH_NAME

    @property
    def may_pass(self) -> bool:
        return (self.status or 500) >= 500 or self.status in (408, 409, 429) or self.word == "RequestTimeout"

    @property
    def is_unsupported(self) -> bool:
        return self.status == 501 or self.word == "NotImplemented"

    def __str__(self) -> str:
        return f"{self.status or ''} {self.word}".strip()


class _Refused(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class _StoreWeb(Web):
    async def _refusal(self, name: str, response: httpx.Response) -> Exception:
        body = await anext(response.aiter_bytes(4096), b"")
        refusal = Refusal.of(ValueError(f"status: {response.status_code} {body.decode(errors='replace')}"))
        return _Refused(Refusal(response.status_code, refusal.word, retry_after(response.headers)))

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = httpx.create_ssl_context()
        context.load_default_certs()  # as obstore does, which lists and writes the same store
        return context


class Store:
    def __init__(self, name: str, settings: StoreSettings, web: Web) -> None:
        self.name = name
        self.settings = settings
        self.client = lru_cache(_KEPT_CLIENTS)(partial(make_client, settings))
        # obstore follows any redirect and hides Retry-After, so where it can it only signs the request.
        self._web = web if settings.kind == "s3" and _is_direct(settings.endpoint) else None

    @asynccontextmanager
    async def fetch(
        self, bucket: str, key: str, start: int, stop: int, _: Mapping[str, str]
    ) -> AsyncIterator[RangeResponse | None]:
        """Each request is signed as it is made."""
        check_key(key)
        async with AsyncExitStack() as stack:
            try:
                reply = await self._get(bucket, key, start, stop, stack)
            except _Refused as error:
                raise await self._blame(bucket, key, error.refusal) from None
            yield reply

    async def _get(self, bucket: str, key: str, start: int, stop: int, stack: AsyncExitStack) -> RangeResponse | None:
        try:
            if self._web:
                return await stack.enter_async_context(self._web.fetch(await self._url(bucket, key), start, stop, {}))
            result = await self.client(bucket).get_async(key, options={"range": (start, stop)})
            meta = result.meta  # gone once the body is read
            return RangeResponse(_chunks(await result.bytes_async()), meta["size"], meta["e_tag"])
        except JobError as error:
            if error.code is not Code.SOURCE_UNAVAILABLE:
                raise
            raise _Refused(Refusal.of(ValueError(error.message.rpartition(": ")[2]))) from None
        except FAILURES as error:
            if (refusal := Refusal.of_read(error)).status != 416:
                raise _Refused(refusal) from None
            return RangeResponse(_chunks(), 0, None)  # only an empty object has no first byte

    async def _url(self, bucket: str, key: str) -> str:
        if not self.settings.anonymous:
            return await obstore.sign_async(self.client(bucket), "GET", key, timedelta(minutes=15))
        scheme, _, host = str(self.settings.endpoint).partition("://")
        place = f"{bucket}.{host}" if self.settings.addressing == "virtual" else f"{host}/{bucket}"
        return f"{scheme}://{place}/{quote(key)}"

    async def _blame(self, bucket: str, key: str, refusal: Refusal) -> JobError:
        """The job's error, unless the store is plainly at fault. A throttling or silent one is asked no more."""
        throttled = refusal.status == 429 or refusal.retry_after > 0 or refusal.word in _THROTTLED
        if (refusal.status != 404 or self.settings.probe) and not throttled and "out)" not in refusal.word:
            await self.probe(bucket)
        message = f"the store {self.name!r} answered {refusal} for {key!r} in the bucket {bucket}"
        if refusal.word in ("NoSuchKey", "BlobNotFound"):
            return NoSuchFile(Code.SOURCE_NOT_FOUND, Stage.FETCH, message)
        return status_error(refusal.status or 500, message, refusal.retry_after, throttled=throttled)

    async def probe(self, bucket: str | None = None) -> Refusal | None:
        """Raise StoreDown unless the store answers and accepts our signature. Returns its refusal, if it gave one."""
        settings = self.settings
        # The bucket comes from a job, and an odd name must not make the store look down for ever.
        if not (bucket and (bucket in settings.buckets or _HOST_LABEL.fullmatch(bucket))):
            bucket = settings.buckets[0] if settings.buckets else _ABSENT
        bucket, key = settings.probe.split("/", 1) if settings.probe else (bucket, _ABSENT)
        try:
            async with AsyncExitStack() as stack:
                await self._get(bucket, key, 0, 1, stack)
        except JobError as error:
            return Refusal(None, f"with a redirect that is not followed ({error})")
        except _Refused as error:
            refusal = error.refusal
            if settings.probe or not refusal.is_of_object:
                place = f" at {settings.endpoint}" if settings.endpoint else ""
                message = f"the store {self.name!r}{place} fails its probe: {refusal}; check it and its settings"
                raise StoreDown(message) from None
            return refusal
        return None


def _is_direct(endpoint: str | None) -> bool:
    """Whether the user names the endpoint, and no proxy stands before it."""
    if endpoint is None:
        return False
    parts = urlsplit(endpoint)
    return not getproxies().keys() & {parts.scheme, "all"} or bool(proxy_bypass(parts.netloc))


async def _chunks(*bodies: Any) -> AsyncIterator[bytes]:
    for body in bodies:
        yield body


class Stores:
    def __init__(self, settings: SourceSettings, read_anything: bool = False) -> None:
        self._web = _StoreWeb(settings, read_anything)
        self._stores = [Store(name, store, self._web) for name, store in settings.stores.items()]

    async def close(self) -> None:
        await self._web.close()

    def find(self, url: str) -> tuple[Store, str, str]:
        """The store, bucket and key of `scheme://bucket/key`. Nothing in the key is unescaped."""
        scheme, _, rest = url.partition("://")
        bucket, _, key = rest.partition("/")
        serving = [store for store in self._stores if (store.settings.scheme or store.name.lower()) == scheme.lower()]
        if not serving:
            raise fetch_error(
                Code.SOURCE_FORBIDDEN, f"no store serves {scheme}://; add one to CLIPMILL_SOURCES__STORES"
            )
        if not _BUCKET.fullmatch(bucket) or ".." in bucket:
            raise fetch_error(Code.SOURCE_NOT_FOUND, f"the URL names no valid bucket; write {scheme}://bucket/key")
        named = [store for store in serving if bucket in store.settings.buckets]
        for store in named or [store for store in serving if not store.settings.buckets]:
            return store, bucket, key
        message = f"no store for {scheme}:// lists {bucket!r} among its `buckets`; add it in CLIPMILL_SOURCES__STORES"
        raise fetch_error(Code.SOURCE_FORBIDDEN, message)


def check_key(key: str) -> None:
    """Such keys would be changed on the way, and so could name another bucket's object."""
    if {"", ".", ".."} & set(key.split("/")) or re.search(r"[\x00-\x1f\x7f]", key):
        message = f"the key {key!r} is empty, or has a control character or an empty, `.` or `..` part; rename it"
        raise fetch_error(Code.SOURCE_NOT_FOUND, message)


def probe_store(name: str, settings: StoreSettings) -> Refusal | None:
    """See `Store.probe`."""

    async def probe() -> Refusal | None:
        web = _StoreWeb(SourceSettings(stores={name: settings}), read_anything=False)
        try:
            return await Store(name, settings, web).probe()
        finally:
            await web.close()

    return asyncio.run(probe())
