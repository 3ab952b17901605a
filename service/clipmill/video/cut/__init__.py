"""From a labelled range of a video to an MP4 file of exactly its frames. It runs in a decoder process."""

from clipmill.video.cut.cutter import Cut, cut_clip
from clipmill.video.cut.encoder import Encoding, Preset
from clipmill.video.cut.picture import WrongShape
from clipmill.video.cut.source_check import SourceChanged, hash_of

__all__ = ["Cut", "Encoding", "Preset", "SourceChanged", "WrongShape", "cut_clip", "hash_of"]
