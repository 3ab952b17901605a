"""Local files, and the rule that keeps a job inside the allowed folders."""

import errno
import os
import re
import stat
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from clipmill.errors import Code, JobError, StoreDown
from clipmill.storage.source import FILE_URL, NoSuchFile, fetch_error, random_fingerprint

# File times move in ticks, so a file this fresh could be written again and keep its times.
_SETTLE_SECONDS = 2
_MOUNTS = Path("/proc/self/mounts")


class EmptyFolder(JobError):
    """The file is missing, and its folder may be a mount point with nothing mounted."""

    depth = 0  # of that folder among the file's parents


class LocalFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            # Without O_NONBLOCK, opening a named pipe waits for ever.
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError as error:
            raise _failure(path, error) from None
        self._status = status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            self.close()
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a device or a pipe"
            raise fetch_error(Code.VIDEO_UNREADABLE, f"{path} is {kind}, not a video file")
        self.size = status.st_size
        self.fingerprint = (
            f"{path} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            if time.time() - status.st_ctime > _SETTLE_SECONDS
            else random_fingerprint()
        )

    def read(self, offset: int, count: int) -> bytes:
        try:
            data = os.pread(self._descriptor, count, offset)
            now = os.fstat(self._descriptor)
        except OSError as error:
            raise _failure(self._path, error) from None
        if (now.st_size, now.st_mtime_ns) != (self.size, self._status.st_mtime_ns):
            raise fetch_error(Code.SOURCE_UNAVAILABLE, f"{self._path} changed while it was being read")
        return data

    def expect(self, start: int, stop: int) -> None:
        """The kernel reads ahead by itself."""

    def opened_path(self) -> Path:
        """Where the open file really is, even if a folder on the way has since become a link."""
        try:
            return Path(f"/proc/self/fd/{self._descriptor}").readlink()
        except OSError:
            return self._path

    def close(self) -> None:
        os.close(self._descriptor)


def local_path(url: str) -> str:
    """The path that a local URL most likely means."""
    return unquote(file_url[2]) if (file_url := FILE_URL.fullmatch(url)) else url


def open_local(url: str, roots: Sequence[Path] | None, allowed_files: Collection[Path]) -> LocalFile:
    """Open a path or a file URL: any, if `roots` is None. Raises JobError or StoreDown."""
    if not (file_url := FILE_URL.fullmatch(url)):
        return _open_inside(Path(url), roots, allowed_files)
    if (file_url[1] or "localhost").lower() != "localhost":
        raise fetch_error(Code.SOURCE_FORBIDDEN, "a file URL names no other host; write file:///absolute/path")
    path, decoded = file_url[2], unquote(file_url[2], errors="surrogateescape")
    try:
        return _open_inside(Path(path if "\0" in decoded else decoded), roots, allowed_files)
    except JobError as error:
        if error.code is not Code.SOURCE_NOT_FOUND or decoded == path:
            raise
    # Many programs put `file://` before a path and escape nothing.
    return _open_inside(Path(path), roots, allowed_files)


def _open_inside(path: Path, roots: Sequence[Path] | None, allowed_files: Collection[Path]) -> LocalFile:
    """Open a file that lies under a root once links and `..` are followed. A refusal never tells what exists."""
    real = real_path(path)
    if roots is None or real in allowed_files:
        return LocalFile(real)
    real_roots = [real_path(root) for root in roots]
    for root, real_root in zip(roots, real_roots, strict=True):
        inside = real.is_relative_to(real_root) or path.is_relative_to(root)
        if inside and not os.path.lexists(real) and (trouble := root_trouble(real_root)):
            raise StoreDown(f"the local root {root} {trouble}; mount it, or take it out of sources.local_roots")
    if any(real.is_relative_to(root) for root in real_roots):
        file = LocalFile(real)
        if any(file.opened_path().is_relative_to(root) for root in real_roots):
            return file
        file.close()
    message = f"{path} is outside the folders that may be read; add its folder to CLIPMILL_SOURCES__LOCAL_ROOTS"
    raise fetch_error(Code.SOURCE_FORBIDDEN, message)


def real_path(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def mount_points() -> set[str]:
    """As Linux lists them, which touches none: a dead mount would hang."""
    with suppress(OSError):
        places = (line.split()[1] for line in os.fsdecode(_MOUNTS.read_bytes()).splitlines())
        return {re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), place) for place in places}
    return set()


def root_trouble(root: Path) -> str | None:
    """Why no file can be under a root. An empty one is a mount point with nothing mounted."""
    try:
        with os.scandir(root) as entries:
            return None if any(entries) else "is empty"
    except PermissionError:  # its files may still be opened by name
        return None
    except OSError:  # a stale mount too
        return "is missing"


def _missing(path: Path) -> JobError:
    """Its kind tells what the nearest folder shows. A bare mount point may hold hidden files."""
    error = fetch_error(Code.SOURCE_NOT_FOUND, f"there is no file {path}")
    with suppress(OSError):
        folder = next(folder for folder in path.parents if os.path.isdir(folder))  # noqa: PTH112
        with os.scandir(folder) as entries:
            visible = (entry for entry in entries if not entry.name.startswith("."))
            if (first := next(visible, None)) is None:
                error = EmptyFolder(error.code, error.stage, f"{error}, and {folder} is empty")
                error.depth = path.parents.index(folder)
            elif folder == path.parent and (first.is_file() or any(entry.is_file() for entry in visible)):
                error = NoSuchFile(error.code, error.stage, error.message)
    return error


def _failure(path: Path, error: OSError) -> JobError:
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP):
        return _missing(path)
    code = Code.SOURCE_DENIED if isinstance(error, PermissionError) else Code.SOURCE_UNAVAILABLE
    return fetch_error(code, f"cannot read {path}: {error.strerror}")
