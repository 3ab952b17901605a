"""Named object stores, and whose fault it is when one of them refuses."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

from obstore.exceptions import BaseError

from clipmill.errors import Code, ConfigError, JobError, StoreDown
from clipmill.settings.sources import SourceSettings, StoreSettings
from clipmill.storage.clients import NoCredentials, make_client
from clipmill.storage.remote import Reply
from clipmill.storage.source import code_of_status, fetch_error

_BUCKET = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,253}[A-Za-z0-9])?")
_HOST_LABEL = re.compile(r"[a-z0-9-]{3,63}")
_ABSENT = "clipmill-probe"
_KEPT_CLIENTS = 64
# What S3, its likes and Azure say when it is not one object that they refuse, but the worker.
_WORKER_REFUSALS = frozenset(
    {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "InvalidSecurityToken"}
    | {"TokenRefreshRequired", "RequestTimeTooSkewed", "AuthenticationFailed", "PathStyleDomainForbidden"}
    | {"InvalidPathAccess"}
)
_FAILURES = (BaseError, OSError, ValueError, NoCredentials)


@dataclass(frozen=True)
class _Refusal:
    """What can be told of an error. Its own text is never passed on: a store's answer may quote the credentials."""

    status: int | None
    word: str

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

    def __str__(self) -> str:
        return f"{self.status or ''} {self.word}".strip()


class Store:
    def __init__(self, name: str, settings: StoreSettings) -> None:
        self.name = name
        self.settings = settings
        self.client = lru_cache(_KEPT_CLIENTS)(partial(make_client, settings))

    @asynccontextmanager
    async def fetch(self, bucket: str, key: str, start: int, stop: int, _: Mapping[str, str]) -> AsyncIterator[Reply]:
        """Each request is signed as it is made."""
        _check_key(key)
        try:
            result = await self.client(bucket).get_async(key, options={"range": (start, stop)})
            meta = result.meta  # gone once the body is read
            reply = Reply(_chunks(await result.bytes_async()), meta["size"], meta["e_tag"])
        except _FAILURES as error:
            refusal = _Refusal.of(error)
            if refusal.status != 416:
                raise await self._blame(bucket, key, refusal) from None
            reply = Reply(_chunks(), 0, None)  # only an empty object has no first byte
        yield reply

    async def _blame(self, bucket: str, key: str, refusal: _Refusal) -> JobError:
        """The job's error, if the store is well."""
        if refusal.status != 404 or self.settings.probe:
            await self.probe(bucket)
        code = Code.SOURCE_UNAVAILABLE if refusal.status is None else code_of_status(refusal.status)
        return fetch_error(code, f"the store {self.name!r} answered {refusal} for {key!r} in the bucket {bucket}")

    async def probe(self, bucket: str = _ABSENT) -> None:
        """Raise StoreDown unless the store answers and accepts our signature."""
        settings = self.settings
        # The bucket comes from a job, and an odd name must not make the store look down for ever.
        bucket = settings.buckets[0] if settings.buckets else bucket if _HOST_LABEL.fullmatch(bucket) else _ABSENT
        bucket, key = settings.probe.split("/", 1) if settings.probe else (bucket, _ABSENT)
        try:
            await self.client(bucket).get_async(key, options={"range": (0, 1)})
        except _FAILURES as error:
            refusal = _Refusal.of(error)
            status = refusal.status or 500
            if status != 416 and (settings.probe or status >= 500 or refusal.word in _WORKER_REFUSALS):
                place = f" at {settings.endpoint}" if settings.endpoint else ""
                message = f"the store {self.name!r}{place} fails its probe: {refusal}; check it and its settings"
                raise StoreDown(message) from None


async def _chunks(*bodies: Any) -> AsyncIterator[bytes]:
    for body in bodies:
        yield body


class Stores:
    def __init__(self, settings: SourceSettings) -> None:
        self._stores = [Store(name, store) for name, store in settings.stores.items()]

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
        raise fetch_error(Code.SOURCE_FORBIDDEN, f"no store for {scheme}:// lists {bucket!r} among its `buckets`")


def _check_key(key: str) -> None:
    """Such keys would be changed on the way, and so could name another bucket's object."""
    if {"", ".", ".."} & set(key.split("/")) or re.search(r"[\x00-\x1f\x7f]", key):
        message = f"the key {key!r} is empty, or has a control character or an empty, `.` or `..` part"
        raise fetch_error(Code.SOURCE_NOT_FOUND, message)


def probe_store(name: str, settings: StoreSettings) -> None:
    """Raise StoreDown unless the store answers and accepts our signature."""
    asyncio.run(Store(name, settings).probe())


def list_store(settings: SourceSettings, url: str) -> Iterator[str]:
    """The URLs of the objects in a folder, at any depth; or else of those whose keys start so. Raises ConfigError."""
    try:
        store, bucket, prefix = Stores(settings).find(url)
    except JobError as error:
        raise ConfigError(str(error)) from None
    scheme, found = url.partition("://")[0], False
    try:
        # obstore lists only whole folders.
        for folder in dict.fromkeys([prefix.rstrip("/"), prefix.rpartition("/")[0]]):
            for page in store.client(bucket).list(folder or None, chunk_size=1000):
                for entry in page:
                    if entry["path"].startswith(prefix):
                        found = True
                        yield f"{scheme}://{bucket}/{entry['path']}"
            if found:
                return
    except _FAILURES as error:
        raise ConfigError(f"cannot list {url}: the store {store.name!r} answered {_Refusal.of(error)}") from None
