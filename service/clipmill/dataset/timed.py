"""Timed answers, such as steps and speech, in the time of a packed clip and as WebVTT. Pure."""

import html
from operator import itemgetter
from typing import NamedTuple

from clipmill.schema.timed import TimedText, is_timed, timed_text

_SHORTEST_SECONDS = 0.001  # a cue must end after it starts


class Excerpt(NamedTuple):
    """The part of a labelled clip that a packed clip shows."""

    seconds: float
    offset: float = 0  # when its first frame appears in the labelled clip
    event: TimedText | None = None  # that it was cut for

    def cues(self, answer: object) -> list[TimedText]:
        """Those of the answer's texts that fall into it, at its own times."""
        begin, end = self.offset, self.offset + self.seconds
        if self.event:  # its first and last frames reach a little into the events around it
            begin, end = max(begin, self.event["start_seconds"]), min(end, _end(self.event))
        cues = []
        for each in sorted(answer if is_timed(answer) else (), key=itemgetter("start_seconds")):
            if each["start_seconds"] < end and _end(each) > begin and each["start_seconds"] <= each["end_seconds"]:
                start, stop = max(each["start_seconds"] - self.offset, 0), min(_end(each) - self.offset, self.seconds)
                cues.append(timed_text(start, max(stop, round(start, 3) + _SHORTEST_SECONDS), each["text"]))
        return cues


def _end(timed: TimedText) -> float:
    return max(timed["end_seconds"], timed["start_seconds"] + _SHORTEST_SECONDS)


def webvtt(cues: list[TimedText]) -> str:
    blocks = ["WEBVTT\n"]
    for cue in cues:
        # An empty line would end the cue. Escaping `>` also keeps `-->` out of it.
        lines = filter(str.strip, html.escape(cue["text"].replace("\0", "\ufffd"), quote=False).splitlines())
        times = f"{_timestamp(cue['start_seconds'])} --> {_timestamp(cue['end_seconds'])}"
        blocks.append("".join(f"{line}\n" for line in (times, *lines)))
    return "\n".join(blocks)


def _timestamp(seconds: float) -> str:
    minutes, ms = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{ms // 1000:02}.{ms % 1000:03}"
