"""Named object stores, and whose fault it is when one of them refuses."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

from obstore.exceptions import BaseError, GenericError

from clipmill.errors import Code, JobError, StoreDown
from clipmill.settings.sources import SourceSettings, StoreSettings
from clipmill.storage.clients import NoCredentials, make_client
from clipmill.storage.remote import Reply
from clipmill.storage.source import fetch_error, status_error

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
        check_key(key)
        try:
            result = await self.client(bucket).get_async(key, options={"range": (start, stop)})
            meta = result.meta  # gone once the body is read
            reply = Reply(_chunks(await result.bytes_async()), meta["size"], meta["e_tag"])
        except FAILURES as error:
            refusal = Refusal.of_read(error)
            if refusal.status != 416:
                raise await self._blame(bucket, key, refusal) from None
            reply = Reply(_chunks(), 0, None)  # only an empty object has no first byte
        yield reply

    async def _blame(self, bucket: str, key: str, refusal: Refusal) -> JobError:
        """The job's error, unless the store is plainly at fault. A throttling or silent one is asked no more."""
        throttled = refusal.status == 429 or refusal.word in _THROTTLED
        if (refusal.status != 404 or self.settings.probe) and not throttled and "out)" not in refusal.word:
            await self.probe(bucket)
        message = f"the store {self.name!r} answered {refusal} for {key!r} in the bucket {bucket}"
        return status_error(refusal.status or 500, message, throttled=throttled)

    async def probe(self, bucket: str | None = None) -> Refusal | None:
        """Raise StoreDown unless the store answers and accepts our signature. Returns its refusal, if it gave one."""
        settings = self.settings
        # The bucket comes from a job, and an odd name must not make the store look down for ever.
        if not (bucket and (bucket in settings.buckets or _HOST_LABEL.fullmatch(bucket))):
            bucket = settings.buckets[0] if settings.buckets else _ABSENT
        bucket, key = settings.probe.split("/", 1) if settings.probe else (bucket, _ABSENT)
        try:
            await self.client(bucket).get_async(key, options={"range": (0, 1)})
        except FAILURES as error:
            if (refusal := Refusal.of_read(error)).status == 416:
                return None
            if settings.probe or not refusal.is_of_object:
                place = f" at {settings.endpoint}" if settings.endpoint else ""
                message = f"the store {self.name!r}{place} fails its probe: {refusal}; check it and its settings"
                raise StoreDown(message) from None
            return refusal
        return None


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


def check_key(key: str) -> None:
    """Such keys would be changed on the way, and so could name another bucket's object."""
    if {"", ".", ".."} & set(key.split("/")) or re.search(r"[\x00-\x1f\x7f]", key):
        message = f"the key {key!r} is empty, or has a control character or an empty, `.` or `..` part"
        raise fetch_error(Code.SOURCE_NOT_FOUND, message)


def probe_store(name: str, settings: StoreSettings) -> Refusal | None:
    """See `Store.probe`."""
    return asyncio.run(Store(name, settings).probe())
