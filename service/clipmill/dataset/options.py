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
    events: str | None = None  # the task whose events are the clips

    @property
    def wording(self) -> str | None:
        """The task or the template that gives a clip's text."""
        return f"{{{self.events}}}" if self.events and self.text in (None, self.events) else self.text
