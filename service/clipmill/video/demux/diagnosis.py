"""What a file's own bytes tell: what it is, whether it is whole, and why it is no video."""

import re

from clipmill.errors import Code, JobError, Stage
from clipmill.storage.source import ByteSource

_LOOKALIKES = [
    (rb"\s*(<!doctype\s+html|<html|<head|<body|<!--|<\?xml.{0,200}<html)", "an HTML page, perhaps an error page"),
    (rb"\s*(#EXTM3U|ffconcat|\[playlist\]|(<\?xml.{0,200})?<MPD)", "a playlist, whose entries are never opened"),
    (rb"\s*<(\?xml|Error)", "an XML document, perhaps a store's error page"),
    (rb"version https://git-lfs", "a Git LFS pointer (run `git lfs pull`)"),
    (rb'\s*(\{\s*"|\[\s*\{)', "JSON, perhaps an error message"),
    (rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II\*\x00|MM\x00\*", "a still image"),
    (rb"PK\x03\x04|\x1f\x8b|7z\xbc\xaf|Rar!|.{257}ustar", "an archive"),
    (rb"\x00+\Z", "zeros at its start, perhaps from an unfinished download"),
    (rb"[^\x00-\x08\x0e-\x1f]+\Z", "text"),
]
_MP4_BOXES = (b"ftyp", b"styp", b"moov", b"mdat", b"free", b"wide")
_MATROSKA = b"\x1a\x45\xdf\xa3"


def unreadable(reason: str) -> JobError:
    return JobError(Code.VIDEO_UNREADABLE, Stage.DECODE, reason)


def cut_off(size: int) -> str:
    return f"the file is cut off (truncated) after {size} bytes; copy or upload it again"


def why_not_video(source: ByteSource, otherwise: str = "the file is damaged, or in no supported video format") -> str:
    start = source.read(0, 512).removeprefix(b"\xef\xbb\xbf")
    if not source.size:
        return "the file is empty"
    for pattern, kind in _LOOKALIKES:
        if re.match(pattern, start, re.IGNORECASE | re.DOTALL):
            return f"the file is not a video: it holds {kind}"
    if promised_size(source) > source.size:
        return cut_off(source.size)
    if start[4:8] in _MP4_BOXES and b"moov" not in _boxes(source)[0]:
        return "the MP4 has no index (moov box): it is cut off, or its recording was never finished"
    return otherwise


def misjudged_format(source: ByteSource) -> str | None:
    """FFmpeg takes a short transport stream for a program stream, and a run of JPEGs for one picture."""
    start = source.read(0, 4 * 188)
    if start[::188] == b"GGGG":
        return "mpegts"
    return "mjpeg" if start.startswith(b"\xff\xd8") and b"\xff\xd9" + start[:4] in source.read(0, 4 << 20) else None


def promised_size(source: ByteSource) -> int:
    """How long the file's own headers say that it is at least, or 0."""
    start = source.read(0, 512)
    if start[4:8] in _MP4_BOXES:
        return _boxes(source)[1]
    if start.startswith(b"RIFF") and start[4:8] != b"\xff" * 4:  # all ones means that it was streamed
        return int.from_bytes(start[4:8], "little")  # writers disagree on whether the header counts
    if start.startswith(_MATROSKA):
        return _segment_end(start)
    if start.startswith(b"FLV"):
        # Each tag is followed by its own length, which some writers give without the header or not at all.
        length = int.from_bytes(source.read(max(source.size - 4, 0), 4))
        tag = source.read(max(source.size - 4 - length, 0), 4)
        return 0 if length in (0, int.from_bytes(tag[1:]), int.from_bytes(tag[1:]) + 11) else source.size + 1
    if start.startswith(b"GIF8"):
        end = source.read(max(source.size - 16, 0), 16)
        return 0 if b"\0;" in end or end.endswith(b"\0") else source.size + 1
    return 0


def _boxes(source: ByteSource) -> tuple[list[bytes], int]:
    """The names of an MP4's first outer boxes, and where the last of them ends."""
    names: list[bytes] = []
    end = 0
    while len(names) < 32 and len(header := source.read(end, 16)) >= 8:
        names.append(header[4:8])
        size = int.from_bytes(header[:4])
        if not size:  # the box runs to the end of the file
            break
        end += int.from_bytes(header[8:]) if size == 1 else size
        if end >= source.size:
            break
    return names, end


def _segment_end(start: bytes) -> int:
    at = start.find(b"\x18\x53\x80\x67") + 4
    if at < 4 or at >= len(start):
        return len(start) + 1
    width = 9 - start[at].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(start[at : at + width]) & unknown
    return 0 if size == unknown else at + width + size
