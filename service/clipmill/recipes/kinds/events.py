"""A task whose answer says what happens when: written by the model, or given by the job so that it can be checked."""

import itertools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from clipmill.clip import Answer, Clip, Flag, Request
from clipmill.recipes.checks import Accepted, Rejected
from clipmill.recipes.kinds.given import GivenText
from clipmill.recipes.kinds.kind import Part, Run
from clipmill.recipes.kinds.structured import JsonKind
from clipmill.recipes.refusals import declines
from clipmill.recipes.taxonomy import Text
from clipmill.schema.timed import TIMED_TEXTS, TimedText, is_timed, timed_text
from clipmill.settings.section import Section

_FORM = (
    'Reply with JSON and nothing else: a list of events, in the order in which they start. Each has "start_seconds", '
    'a greater "end_seconds", and a "text".'
)
_COVER = "Leave no gap and no overlap: start at 0, start each event where the one before ends, and end with the video."
_MAY_BE_EMPTY = "The list is empty only if the video shows no such event."
_LENGTH = "The video starts at 0 and ends at {} seconds."
_ANY_LENGTH = _LENGTH.format("99999.99")  # what the budget pays for, until a request knows its clip
_STAMP_SECONDS = 0.1  # A prompt gives each frame's time to one decimal.
_ROUNDED_SECONDS = 0.002
_LONGEST_SECONDS = 10**6
_FILLER = re.compile(r"\b(?:an?|the|is|are|still|keeps?|continues?(?: to)?)\b|继续|正在|仍然")
_ENDING = re.compile(r"(?<=[a-z]{2})(?:([a-z])\1?(?:ing|ed|es|e)|([a-z])\2?s?)\b")


class EventOptions(Section):
    cover: bool = False
    """Whether the events must fill the clip, with no gap and no overlap."""
    choices: Annotated[list[Text], Field(min_length=1)] | None = None
    """The allowed texts. If unset, any text is allowed."""


def wording(text: str) -> str:
    """Equal for `Picks up the cup.` and `continues picking up a cup`. One other word may make it another event."""
    return " ".join(re.findall(r"\w+", _ENDING.sub(r"\1\2", _FILLER.sub("", text.casefold()))))


@dataclass(frozen=True)
class Events(JsonKind):
    events: EventOptions

    summarises = False
    verifiable = timed = True

    def __post_init__(self) -> None:
        if self.video is False:
            raise ValueError("a task with `events` takes its times from the video; remove `video: false`")

    @property
    def sees_video(self) -> bool:
        return True

    @cached_property
    def answer_schema(self) -> dict[str, Any]:
        item, choices = TIMED_TEXTS["items"], self.events.choices
        fields = item["properties"] | ({"text": {"type": "string", "enum": choices}} if choices else {})
        return TIMED_TEXTS | {"items": item | {"properties": fields}} | ({"minItems": 1} if self.events.cover else {})

    def describe_form(self) -> str:
        choices = self.events.choices
        listed = [f'Each "text" is one of {json.dumps(choices, ensure_ascii=False)}.'] if choices else []
        return " ".join([_FORM, *listed, _COVER if self.events.cover else _MAY_BE_EMPTY])

    def instructions(self) -> list[str]:
        return [*super().instructions(), _ANY_LENGTH]

    def request(self, text: str, clip: Clip | None, attempt: int = 0, thinking_tokens: int = 0) -> Request:
        if clip:
            text = text.removesuffix(_ANY_LENGTH) + _length_of(clip)
        return super().request(text, clip, attempt, thinking_tokens)

    def check(self, answer: Answer) -> Accepted:
        accepted = super().check(answer)
        if fault := _fault_in(accepted.value):
            raise Rejected(fault)
        events = [timed_text(each["start_seconds"], each["end_seconds"], each["text"]) for each in accepted.value]
        if any(after["start_seconds"] < before["start_seconds"] for before, after in itertools.pairwise(events)):
            raise Rejected("has events that are out of order")
        if len({tuple(each.values()) for each in events}) < len(events):
            raise Rejected("has the same event twice")
        if self.checks.refusals and not self.events.choices and any(declines(each["text"]) for each in events):
            raise Rejected("holds a refusal")
        return replace(accepted, value=events)

    def fit(self, accepted: Accepted, clip: Clip) -> Accepted:
        """The model cannot see what lies between two frames, so only an error smaller than that is mended."""
        length, events = round(clip.duration, 3), []
        for each in accepted.value:
            start, end = each["start_seconds"], each["end_seconds"]
            if start >= length or end >= length + clip.duration / len(clip.seconds):
                raise Rejected(f"has an event from {start:g} to {end:g} s, outside the clip of {length:g} s")
            events.append(timed_text(start, min(end, length), each["text"]))
        if self.events.cover:
            gaps = (after - before for before, after in itertools.pairwise([0, *clip.seconds, length]))
            events = _covering(events, length, max(gaps) + _STAMP_SECONDS)
        copied = any(_length_of(clip) in each["text"] for each in events)  # Weak models repeat what they read last.
        return Accepted(events, (*accepted.flags, Flag.COPIED_PROMPT) if copied else accepted.flags)

    async def join(self, run: Run, parts: Sequence[Part], *, complete: bool) -> Accepted | None:
        """Two events become one if they say the same, and each comes within a frame of the edge between them."""
        if not complete:
            return None
        joined: list[TimedText] = []
        reaching: list[TimedText] = []
        says = (lambda text: text) if self.events.choices else wording
        for part in parts:
            near = _ROUNDED_SECONDS + (0 if self.events.cover else part.frame_seconds)
            cut, reaching = reaching, []
            for each in part.answer.value:
                start, end = part.start + each["start_seconds"], part.start + each["end_seconds"]
                event = timed_text(start, part.end if end > part.end - _ROUNDED_SECONDS else end, each["text"])
                same = [one for one in cut if start <= part.start + near and says(one["text"]) == says(each["text"])]
                if same:
                    cut.remove(begun := max(same, key=lambda one: one["end_seconds"]))
                    begun["end_seconds"], event = event["end_seconds"], begun
                else:
                    joined.append(event)
                reaching += [event] if end >= part.end - near else []
        return Accepted(joined)


@dataclass(frozen=True)
class GivenEvents(GivenText):
    events: EventOptions

    timed = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.events != EventOptions():
            raise ValueError("the model does not answer a task with `given`, so it takes no `cover` or `choices`")

    @property
    def answer_schema(self) -> dict[str, Any]:
        return TIMED_TEXTS

    def problem_with(self, value: Any, count_tokens: Callable[[str], int]) -> str | None:
        if not is_timed(value):
            return f"is {value!r:.80}; it must be a list of objects, each with start_seconds, end_seconds and text"
        return _fault_in(value)


def _length_of(clip: Clip) -> str:
    return _LENGTH.format(round(clip.duration, 2))


def _fault_in(events: Sequence[TimedText]) -> str | None:
    for each in events:
        start, end = each["start_seconds"], each["end_seconds"]
        if max(abs(start), abs(end)) > _LONGEST_SECONDS:
            return f"has an event outside the clip, with a time of over {_LONGEST_SECONDS:,} s"
        if not 0 <= round(start, 3) < round(end, 3):
            fault = "starts before the clip" if start < 0 else "does not end after it starts"
            return f"has an event from {start:g} to {end:g} s, which {fault}"
        if not each["text"].strip():
            return f"has an event from {start:g} to {end:g} s without a text"
    return None


def _covering(events: Sequence[TimedText], length: float, slack: float) -> list[TimedText]:
    """Neighbours meet halfway. Raises Rejected."""
    ends = [0, *(each["end_seconds"] for each in events)]
    starts = [*(each["start_seconds"] for each in events), length]
    for end, start in zip(ends, starts, strict=True):
        if abs(start - end) > slack:
            raise Rejected(f"has a gap or an overlap from {min(start, end):g} to {max(start, end):g} s")
    edges = [0, *((end + start) / 2 for end, start in zip(ends[1:-1], starts[1:-1], strict=True)), length]
    covering = [timed_text(*span, each["text"]) for span, each in zip(itertools.pairwise(edges), events, strict=True)]
    if _fault_in(covering):
        raise Rejected("has an event that lies inside its neighbours")
    return covering
