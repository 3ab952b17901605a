"""What a set is packed with. It is stored with the set, and only the text may change."""

from dataclasses import dataclass, field
from enum import StrEnum

from clipmill.video.cut import Encoding


class SetFormat(StrEnum):
    WEBDATASET = "webdataset"
    VIDEOFOLDER = "videofolder"
    FOLDER = "folder"


@dataclass(frozen=True)
class Options:
    format: SetFormat = SetFormat.WEBDATASET
    encoding: Encoding = field(default_factory=Encoding)
    shard_size: int = 1000
    validation: float = 0
    split_by: str | None = None  # a key of the metadata
    drop_duplicates: bool = False
    text: str | None = None  # a task, or a template
