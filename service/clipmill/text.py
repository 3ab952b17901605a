"""Open a text file in whatever encoding it was saved, gzipped or not."""

import gzip
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import IO, TextIO, cast

import chardet

from clipmill.errors import ConfigError

_BLOCK = 1 << 16


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


def open_text(path: Path, encoding: str | None = None, note: Callable[[str], None] = lambda _: None) -> TextIO:
    """Bytes that the encoding does not allow come out as lone surrogates, so that they spoil one row only."""
    if not encoding:
        data = _lines_beyond_ascii(path) or b"\n"
        encoding = "utf-8-sig" if _is_mostly_utf8(data) else chardet.detect(data, max_bytes=len(data))["encoding"]
        if not encoding:
            raise ConfigError("it is not a text file; if it is a workbook, save the sheet as CSV")
        if not encoding.lower().startswith(("utf", "ascii")):
            word = "".join(re.findall(r"[^\0-\x7f]+", data.decode(encoding, "replace"))[:1])[:20]
            note(f"not UTF-8, so read as {encoding}, which gives {word!r}. If that is wrong, give --encoding")
    try:
        return io.TextIOWrapper(open_bytes(path), encoding, errors="surrogateescape")
    except LookupError:
        raise ConfigError(f"unknown encoding {encoding!r}; examples are utf-8, gbk, big5 and cp1252") from None


def _is_mostly_utf8(data: bytes) -> bool:
    """For one stray byte chardet names another encoding, which would garble every row. Few others pass by chance."""
    beyond_ascii = re.sub(r"[\0-\x7f]+", "", data.decode(errors="surrogateescape"))
    return b"\0" not in data and 2 * len(re.findall(r"[\udc80-\udcff]", beyond_ascii)) <= len(beyond_ascii)


def _lines_beyond_ascii(path: Path) -> bytes:
    """The first of them, which may come after gigabytes of plain lines. Each line of UTF-16 holds a NUL."""
    data = b""
    with open_bytes(path) as file:
        while len(data) < _BLOCK and (block := file.read(_BLOCK) + file.readline(_BLOCK)):
            if b"\0" in block:
                data += block
            elif not block.isascii():
                data += b"".join(line for line in block.splitlines(keepends=True) if not line.isascii())
    return data
