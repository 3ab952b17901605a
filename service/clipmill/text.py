"""Open a text file in whatever encoding it was saved, gzipped or not."""

import codecs
import gzip
import io
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import IO, TextIO, cast

from clipmill.errors import ConfigError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_EVIDENCE_LINES = 1000
_BLOCK = 1 << 20
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_WESTERN = re.compile(r"[\xa0-\xff€‘’“”–—…•™œ]{1,3}")


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


def open_text(path: Path, encoding: str | None = None, note: Callable[[str], None] = lambda _: None) -> TextIO:
    """Bytes that the encoding does not allow come out as lone surrogates, so that they spoil one row only."""
    encoding = encoding or _encoding_of(path, note)
    try:
        "".encode(encoding)
    except LookupError:
        raise ConfigError(f"unknown encoding {encoding!r}; examples are utf-8, gbk, big5 and cp1252") from None
    return io.TextIOWrapper(open_bytes(path), encoding, errors="surrogateescape")


def _encoding_of(path: Path, note: Callable[[str], None]) -> str:
    with open_bytes(path) as file:
        head = file.read(4096)
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ConfigError("it is a workbook or an archive; save the sheet as CSV")
    if b"\0" in head:
        raise ConfigError(f"byte {head.index(0)} is NUL, so it is not a text file")
    lines = _lines_beyond_ascii(path)
    strange = {number: line for number, line in lines.items() if _decoded(line, "utf-8") is None}
    if len(strange) <= len(lines) / 2:
        return "utf-8"
    encoding = _legacy_encoding(b"\n".join(strange.values())) or ""
    number, line = next(iter(strange.items()))
    if not encoding:
        raise ConfigError(f"line {number} is not UTF-8; save the file as UTF-8, or name its encoding with --encoding")
    sample = _NOT_ASCII.findall(line.decode(encoding))[0][:20]
    note(f"not UTF-8, so read as {encoding}: line {number} holds {sample!r}. If that is wrong, give --encoding")
    return encoding


def _lines_beyond_ascii(path: Path) -> dict[int, bytes]:
    """The first such lines, by number. They may come after millions of plain ones."""
    with io.TextIOWrapper(open_bytes(path), "latin-1") as file:
        lines = enumerate(iter(lambda: file.readline(_BLOCK), ""), 1)
        found = itertools.islice(((n, line) for n, line in lines if not line.isascii()), _EVIDENCE_LINES)
        # The end of a very long line may fall inside a character.
        return {n: re.sub(rb"(?<=[\0-\x7f])[\x80-\xff]+\Z", b"", line.encode("latin-1")) for n, line in found}


def _legacy_encoding(data: bytes) -> str | None:
    """Nearly any bytes decode as either of these, so the characters must also be the everyday ones."""
    if chinese := "".join(_NOT_ASCII.findall(_decoded(data, "gb18030") or "")):
        everyday = len(chinese.encode("gb2312", errors="ignore")) / 2
        if everyday >= 0.8 * len(chinese):
            return "gb18030"
    runs = _NOT_ASCII.findall(_decoded(data, "cp1252") or "")
    return "cp1252" if runs and all(_WESTERN.fullmatch(run) for run in runs) else None


def _decoded(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return None
