"""From a job's URL to its bytes, under the operator's rules."""

import re
from collections.abc import Collection
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from clipmill.errors import Code, JobError
from clipmill.redact import redact_url
from clipmill.settings.sources import SourceSettings
from clipmill.storage.local import LocalFile, open_inside, real_path
from clipmill.storage.remote import RemoteFile
from clipmill.storage.source import ByteSource, Meter, fetch_error
from clipmill.storage.stores import Stores, check_key

if TYPE_CHECKING:
    from clipmill.storage.web import Web

_SCHEME = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]*)://")
_FILE_URL = re.compile(r"\s*file:(?://([^/]*))?(/.*)", re.IGNORECASE | re.DOTALL)


class Sources:
    def __init__(self, settings: SourceSettings, meter: Meter, read_anything: bool) -> None:
        self._settings = settings
        self._meter = meter
        self._read_anything = read_anything
        self._stores = Stores(settings)

    def open(self, url: str, allowed_files: Collection[Path] = ()) -> ByteSource:
        """Raises JobError or StoreDown."""
        if file_url := _FILE_URL.fullmatch(url):
            return self._open_file_url(file_url[1] or "localhost", file_url[2], allowed_files)
        if not (scheme := _SCHEME.match(url)):
            return self._open_path(Path(url), allowed_files)
        if scheme[1].lower() in ("http", "https"):
            return RemoteFile(redact_url(url), partial(self._web.fetch, url.strip()), self._meter)
        store, bucket, key = self._stores.find(url.lstrip())
        check_key(key)
        return RemoteFile(redact_url(url), partial(store.fetch, bucket, key), self._meter)

    def _open_file_url(self, host: str, path: str, allowed_files: Collection[Path]) -> ByteSource:
        if host.lower() != "localhost":
            raise fetch_error(Code.SOURCE_FORBIDDEN, "a file URL names no other host; write file:///absolute/path")
        decoded = unquote(path, errors="surrogateescape")
        try:
            return self._open_path(Path(path if "\0" in decoded else decoded), allowed_files)
        except JobError as error:
            if error.code is not Code.SOURCE_NOT_FOUND or decoded == path:
                raise
        # Many programs put `file://` before a path and escape nothing.
        return self._open_path(Path(path), allowed_files)

    def _open_path(self, path: Path, allowed_files: Collection[Path]) -> ByteSource:
        if self._read_anything:
            return LocalFile(real_path(path))
        return open_inside(path, self._settings.local_roots, allowed_files)

    @cached_property
    def _web(self) -> "Web":
        with self._meter.fetching():
            from clipmill.storage.web import Web  # httpx is slow to import, and many workers never need it

        return Web(self._settings, self._read_anything)
