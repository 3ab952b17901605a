"""Write, list and read whole files, alike on a disk and in a configured store."""

import os
import secrets
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from clipmill.concurrency import in_daemon_thread
from clipmill.errors import ClipmillError, ConfigError, JobError, StoreDown
from clipmill.redact import redact_url
from clipmill.settings.sources import SourceSettings
from clipmill.storage.atomic import whole_file
from clipmill.storage.clients import Client
from clipmill.storage.local import local_path
from clipmill.storage.source import FILE_URL, STALL_SECONDS, origin
from clipmill.storage.stores import FAILURES, Refusal, Store, Stores, check_key

_Answer = TypeVar("_Answer")
_RETRY_SECONDS, _UPLOAD_RETRY_SECONDS = 30, 180
# How many parts each try of an upload sends at once. S3 drops a part that starves beside the others.
_PARTS_AT_ONCE = (4, 1, 1, 1)
_PART_BYTES = 8 << 20
_MOST_PARTS = 10_000


class Location(ABC):
    """A file or a folder, which need not exist. Every method blocks, and raises only ClipmillErrors."""

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @abstractmethod
    def writing(self, *, keep: bool = True) -> AbstractContextManager[Path]:
        """An empty local file to fill. If the block succeeds, it appears here, whole. Folders are made as needed.

        With `keep`, a finished file that cannot be uploaded stays on the disk, and the error says where.
        """

    @abstractmethod
    def create(self, content: bytes) -> None:
        """Write a small file unless it exists. Of several who try at once, one wins."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Path]:
        """The file, or a local copy of it that lasts as long as the block."""

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def files(self) -> dict[str, int]:
        """The size of each file in this folder, at any depth, by its path from here, in order. Hidden ones too."""

    @abstractmethod
    def delete(self) -> None:
        """Delete the file, if it is there."""

    def read_bytes(self) -> bytes:
        with self.reading() as path, _disk_errors(f"read {self}"):
            return path.read_bytes()

    def write_bytes(self, content: bytes) -> None:
        with self.writing(keep=False) as path:
            path.write_bytes(content)

    def check_writable(self) -> None:  # noqa: B027
        """For a file that will take long to make. On a disk, `writing` itself fails at once."""


def locate(url: str | Path, settings: SourceSettings, *, retrying: bool = True) -> Location:
    """A path, a `file:` URL, or `scheme://bucket/key` in one of `sources.stores`. Nothing is touched yet.

    Without `retrying`, a store that is down raises StoreDown at once, for a caller that tries again by itself.
    """
    url = str(url)
    if origin(url) is None:
        local = FILE_URL.fullmatch(url)
        if not url or (local and (local[1] or "localhost").lower() != "localhost"):
            raise ConfigError(f"{url!r} names no file or folder on this machine; write a path, or file:///path")
        return _OnDisk(Path(local_path(url)))
    scheme = url.partition("://")[0]
    if scheme.lower() in ("http", "https"):
        raise ConfigError(
            f"{redact_url(url)} is on a web server; give a path, or a store's URL such as s3://bucket/key"
        )
    try:
        store, bucket, key = Stores(settings).find(url)
        if key := key.rstrip("/"):
            check_key(key)
    except JobError as error:
        raise ConfigError(f"{redact_url(url)}: {error}") from None
    return _InStore(store, scheme, bucket, key, retrying)


@contextmanager
def _disk_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot {doing}: {error.strerror or error}") from None


@dataclass(frozen=True)
class _OnDisk(Location):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    def writing(self, *, keep: bool = True) -> AbstractContextManager[Path]:
        self._make_folder()
        return whole_file(self.path)

    def create(self, content: bytes) -> None:
        self._make_folder()
        with whole_file(self.path, overwrite=False) as partial:
            partial.write_bytes(content)

    def _make_folder(self) -> None:
        with _disk_errors(f"make the folder {self.path.parent}"):
            self.path.parent.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def reading(self) -> Iterator[Path]:
        yield self.path

    def is_file(self) -> bool:
        with _disk_errors(f"read {self}"):
            return self.path.is_file()

    def files(self) -> dict[str, int]:
        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        sizes = {}
        with _disk_errors(f"list {self}"):
            for folder, _, names in os.walk(self.path, onerror=fail):
                for path in (Path(folder, name) for name in names):
                    with suppress(FileNotFoundError):  # another writer's partial file
                        sizes[path.relative_to(self.path).as_posix()] = path.stat().st_size
        return dict(sorted(sizes.items()))

    def delete(self) -> None:
        with _disk_errors(f"delete {self}"):
            self.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class _InStore(Location):
    store: Store
    scheme: str
    bucket: str
    key: str
    retrying: bool

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}".lstrip("/"))

    def _request(self, doing: str, request: Callable[[Client], _Answer], upload_bytes: int = 0) -> _Answer:
        """Raises ConfigError if the store refuses, and StoreDown if obstore's retries get no better answer."""
        retry_seconds = self.retrying * (_UPLOAD_RETRY_SECONDS if upload_bytes else _RETRY_SECONDS)
        # The time limit on an answer also covers the sending, so it grows with what is sent: by 30 s for each MiB.
        stall_seconds = STALL_SECONDS * (1 + -(-upload_bytes // (1 << 20)))
        try:
            client = self.store.client(self.bucket, retry_seconds, stall_seconds)
            return in_daemon_thread(lambda: request(client)).result()  # obstore itself is deaf to Ctrl-C
        except FAILURES as error:
            refusal = Refusal.of(error)
        kind = StoreDown if refusal.may_pass else ConfigError
        raise kind(f"cannot {doing} {self}: the store {self.store.name!r} answered {refusal}")

    @contextmanager
    def _local_file(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="clipmill-") as folder:
            path = Path(folder, self.key.rpartition("/")[2][-60:] or "file")
            path.touch()
            yield path

    @contextmanager
    def writing(self, *, keep: bool = True) -> Iterator[Path]:
        with _disk_errors(f"make {self} in {tempfile.gettempdir()}"), self._local_file() as path:
            yield path
            try:
                self._upload(path)
            except ClipmillError as error:
                if not (keep and self.retrying):
                    raise
                kept = shutil.move(path, tempfile.mkdtemp(prefix="clipmill-kept-"))
                raise type(error)(f"{error}. The finished file is kept as {kept}") from None

    def _upload(self, path: Path) -> None:
        size = path.stat().st_size
        part = max(_PART_BYTES, size // _MOST_PARTS + 1)

        def put(client: Client) -> None:
            for tries, at_once in enumerate(_PARTS_AT_ONCE, 1):
                try:
                    client.put(self.key, path, chunk_size=part, max_concurrency=at_once)
                    return
                except FAILURES as error:
                    # S3 sends this with the status 400, which obstore does not retry.
                    if Refusal.of(error).word != "RequestTimeout" or tries == len(_PARTS_AT_ONCE):
                        raise

        self._request("write", put, min(size, part * _PARTS_AT_ONCE[0]))

    def create(self, content: bytes) -> None:
        def put(client: Client) -> None:
            try:
                client.put(self.key, content, mode="create")
            except FAILURES as error:
                if not Refusal.of(error).is_unsupported:
                    raise
                if not self.is_file():
                    client.put(self.key, content)

        if not self.is_file():  # Some stores ignore the condition.
            try:
                self._request("write", put)
            except ClipmillError:
                if not self.is_file():  # Otherwise another has won.
                    raise

    @contextmanager
    def reading(self) -> Iterator[Path]:
        def download(client: Client) -> None:
            with path.open("wb") as file:
                for chunk in client.get(self.key).stream():
                    with _disk_errors(f"copy {self} to {path.parent}"):
                        file.write(chunk)

        with self._local_file() as path:
            self._request("read", download)
            yield path

    def is_file(self) -> bool:
        def head(client: Client) -> bool:
            try:
                # Some stores answer for a folder too, as for an empty file.
                return client.head(self.key)["size"] > 0 or not self.files()
            except FileNotFoundError:
                return False

        return bool(self.key) and self._request("read", head)

    def files(self) -> dict[str, int]:
        prefix = f"{self.key}/".lstrip("/")

        def listing(client: Client) -> dict[str, int]:
            entries = (entry for page in client.list(self.key or None, chunk_size=1000) for entry in page)
            return {e["path"].removeprefix(prefix): e["size"] for e in entries if e["path"].startswith(prefix)}

        return dict(sorted(self._request("list", listing).items()))

    def delete(self) -> None:
        def delete(client: Client) -> None:
            with suppress(FileNotFoundError):
                client.delete(self.key)

        self._request("delete", delete)

    def check_writable(self) -> None:
        probe = replace(self, key=self.key.rpartition("/")[0]) / f".clipmill-{secrets.token_hex(4)}.probe"
        self._request("write", lambda client: client.put(probe.key, b""))
        with suppress(ClipmillError):
            probe.delete()
