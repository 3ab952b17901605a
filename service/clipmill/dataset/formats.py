"""The files of a shard in each format, and how to take a clip's video back out of them."""

import io
import json
import re
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from clipmill.dataset.options import SetFormat
from clipmill.dataset.record import ShardRecord
from clipmill.dataset.rows import SCHEMA, Row, subtitle_suffix
from clipmill.errors import ConfigError
from clipmill.storage.output import Location

SHARD_FILE = re.compile(r"(train|validation)/\1-\d{6,}(\.tar|/metadata\.parquet|/[^/.]+\.(mp4|[^/.]+\.vtt))")
"""A name that only `pack` gives."""


class PackedClip(NamedTuple):
    row: Row
    video: Callable[[], bytes]
    subtitles: dict[str, str]  # by the end of the file's name
    before: Row | None = None  # its row in the shard as it is, if its video stays


class ShardFile(NamedTuple):
    path: str
    write: Callable[[Path], object]
    same: bool  # as the one that the shard's record tells of


class ShardFiles(ABC):
    """Of the shard that the record tells of. `sizes` has the files that are there. Copies last as long as `copies`."""

    def __init__(self, out: Location, record: ShardRecord, sizes: Mapping[str, int], copies: ExitStack) -> None:
        self._out, self._record, self._sizes, self._copies = out, record, sizes, copies

    @property
    @abstractmethod
    def place(self) -> str:
        """The file or the folder that holds its clips."""

    @abstractmethod
    def video(self, key: str) -> Callable[[], bytes] | None:
        """What reads a recorded clip's video, if that is still whole."""

    @abstractmethod
    def files(self, clips: Sequence[PackedClip]) -> Iterator[ShardFile]:
        """For at least one clip, since `datasets` cannot load an empty shard. A file follows those that it needs."""

    def is_whole(self, path: str) -> bool:
        recorded = self._sizes if self._record.files is None else self._record.files
        return path in self._sizes and self._sizes[path] == recorded.get(path)

    def _all_same(self, clips: Sequence[PackedClip]) -> bool:
        keys = self._record.rows["key"].to_pylist()
        return [clip.row["key"] for clip in clips] == keys and all(clip.row == clip.before for clip in clips)


class TarShard(ShardFiles):
    @property
    def place(self) -> str:
        return f"{self._record.shard.split}/{self._record.shard.name}.tar"

    def is_whole(self, path: str) -> bool:
        if self._record.files is None and path in self._sizes:  # so it takes a look inside
            return self._sizes[path] % tarfile.RECORDSIZE == 0 and len(self._members) == 3 * len(self._record.rows)
        return super().is_whole(path)

    def video(self, key: str) -> Callable[[], bytes] | None:
        name = f"{key}.mp4"
        return partial(self._read, name) if self.is_whole(self.place) or name in self._members else None

    def files(self, clips: Sequence[PackedClip]) -> Iterator[ShardFile]:
        same_tasks = [*clips[0].subtitles] == [subtitle_suffix(task) for task in self._record.timed]
        yield ShardFile(self.place, partial(_write_tar, clips), same_tasks and self._all_same(clips))

    @cached_property
    def _file(self) -> BinaryIO:
        return self._copies.enter_context(self._copies.enter_context((self._out / self.place).reading()).open("rb"))

    @cached_property
    def _members(self) -> dict[str, tarfile.TarInfo]:
        """Those that come before any damage."""
        members = {}
        if size := self._sizes.get(self.place):
            with suppress(tarfile.TarError), tarfile.open(fileobj=self._file, mode="r:") as tar:
                for member in tar:
                    if member.offset_data + member.size <= size:
                        members[member.name] = member
        return members

    def _read(self, name: str) -> bytes:
        if (member := self._members.get(name)) is None:
            raise ConfigError(f"{self._out / self.place} is damaged; delete it, and its clips are cut again")
        self._file.seek(member.offset_data)
        return self._file.read(member.size)


class VideoFolderShard(ShardFiles):
    @property
    def place(self) -> str:
        return f"{self._record.shard.split}/{self._record.shard.name}"

    def video(self, key: str) -> Callable[[], bytes] | None:
        path = f"{self.place}/{key}.mp4"
        return (self._out / path).read_bytes if self.is_whole(path) else None

    def files(self, clips: Sequence[PackedClip]) -> Iterator[ShardFile]:
        yield from self._clip_files(clips)
        yield ShardFile(f"{self.place}/metadata.parquet", partial(_write_metadata, clips), self._all_same(clips))

    def _clip_files(self, clips: Sequence[PackedClip]) -> Iterator[ShardFile]:
        for row, _, subtitles, before in clips:
            same = before is not None and before["result"] == row["result"]
            for suffix, text in subtitles.items():
                yield ShardFile(f"{self.place}/{row['key']}.{suffix}", partial(_write, text.encode), same)
        for row, video, _, before in clips:
            yield ShardFile(f"{self.place}/{row['key']}.mp4", partial(_write, video), before is not None)


class FolderShard(VideoFolderShard):
    """All shards of a split share its folder. Its one list is written with the index."""

    @property
    def place(self) -> str:
        return self._record.shard.split

    def files(self, clips: Sequence[PackedClip]) -> Iterator[ShardFile]:
        for row, _, _, before in clips:
            same = before is not None and before["text"] == row["text"]
            yield ShardFile(f"{self.place}/{row['key']}.txt", partial(_write, row["text"].encode), same)
        yield from self._clip_files(clips)


FORMATS: dict[SetFormat, Callable[[Location, ShardRecord, Mapping[str, int], ExitStack], ShardFiles]] = {
    SetFormat.WEBDATASET: TarShard,
    SetFormat.VIDEOFOLDER: VideoFolderShard,
    SetFormat.FOLDER: FolderShard,
}


def _write(content: Callable[[], bytes], path: Path) -> None:
    path.write_bytes(content())


def _write_tar(clips: Sequence[PackedClip], path: Path) -> None:
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as tar:
        for row, video, subtitles, _ in clips:
            members = {
                "mp4": video(),
                "json": json.dumps(row, ensure_ascii=False).encode(),
                "txt": row["text"].encode(),
                **{suffix: text.encode() for suffix, text in subtitles.items()},
            }
            for suffix, content in members.items():
                header = tarfile.TarInfo(f"{row['key']}.{suffix}")
                header.size = len(content)
                tar.addfile(header, io.BytesIO(content))


def _write_metadata(clips: Sequence[PackedClip], path: Path) -> None:
    rows = [clip.row | {"file_name": f"{clip.row['key']}.mp4"} for clip in clips]
    pq.write_table(
        pa.Table.from_pylist(rows, SCHEMA.append(pa.field("file_name", pa.string()))), path, compression="zstd"
    )
