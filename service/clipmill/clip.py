"""The values passed between stages: from a span of video, to frames, to a request, to an answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

from clipmill.schema.job import Job
from clipmill.schema.result import Frames, Measurements, VideoInfo
from clipmill.schema.timed import TimedText

# The client imports this module, and needs no numpy.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MOST_TOP_LOGPROBS = 20  # in OpenAI's protocol, and by default in vLLM
SOUND_RATE = 16000


class Role(StrEnum):
    """What a model does."""

    GENERATE = "generate"
    TRANSCRIBE = "transcribe"
    EMBED = "embed"


class Flag(StrEnum):
    """A warning about a result. Readers must accept flags that they do not know."""

    RANGE_CLAMPED = "range_clamped"
    DAMAGED_FRAMES = "damaged_frames"
    BLACK_FRAMES = "black_frames"
    FROZEN_FRAMES = "frozen_frames"
    REDUCED_RESOLUTION = "reduced_resolution"
    REDUCED_FRAME_RATE = "reduced_frame_rate"
    WINDOWED = "windowed"
    RETRIED = "retried"
    SHORT_ANSWER = "short_answer"
    REPETITIVE_ANSWER = "repetitive_answer"
    WRONG_LANGUAGE = "wrong_language"
    COPIED_PROMPT = "copied_prompt"
    UNSUPPORTED_CLAIM = "unsupported_claim"
    CONTEXT_CUT = "context_cut"
    ABRIDGED = "abridged"


@dataclass(frozen=True)
class Span:
    """A range as a job states it: in frames (end inclusive) or seconds (end exclusive), either end left open."""

    start_frame: int | None = None
    end_frame: int | None = None
    start_seconds: float | None = None
    end_seconds: float | None = None

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(job.start_frame, job.end_frame, job.start_seconds, job.end_seconds)


@dataclass(frozen=True)
class SpanInfo:
    """What is known of a span before its frames are chosen. The size is as displayed: upright, with square pixels."""

    frame_count: int
    duration: float
    width: int
    height: int


@dataclass(frozen=True)
class FramePlan:
    """How many frames to take and at what size; or, with more than one window, that the span must be split."""

    count: int
    width: int
    height: int
    flags: tuple[str, ...] = ()
    windows: int = 1
    others: Mapping[str, "FramePlan"] = field(default_factory=dict)  # for further models, by name


Planner = Callable[[SpanInfo], FramePlan]
"""Pure and picklable, since it runs in a decoder process."""


@dataclass(frozen=True, eq=False)
class Clip:
    """The sampled frames of a span, distinct and in time order. There are at most as many as the plan asked for."""

    pixels: "NDArray[np.uint8]"  # frame, row, column, RGB
    indices: tuple[int, ...]  # from the start of the video
    seconds: tuple[float, ...]  # from the start of the span
    start_frame: int
    end_frame: int
    duration: float
    key: str  # equal keys mean equal pixels and times; engines cache by it
    flags: tuple[str, ...] = ()  # the plan's and the decoder's
    timings: Mapping[str, float] = field(default_factory=dict)  # seconds: `fetch`, `decode` and its part `nvdec`
    video: VideoInfo | None = None
    measurements: Measurements | None = None
    revisited: bool = False  # more requests about it will follow once others are answered
    others: Mapping[str, "Clip"] = field(default_factory=dict)  # the frames for further models, by name

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + sum(other.nbytes for other in self.others.values())

    @property
    def frames(self) -> Frames:
        _, height, width, _ = self.pixels.shape
        return Frames(
            indices=list(self.indices), seconds=[round(time, 3) for time in self.seconds], width=width, height=height
        )


@dataclass(frozen=True)
class Window:
    """A part of a long span. Its seconds count from the start of that span."""

    start_frame: int
    end_frame: int
    start_seconds: float
    end_seconds: float


@dataclass(frozen=True)
class Split:
    """A span that its plan cut into windows of about equal time. They tile it, and none is empty."""

    start_frame: int
    end_frame: int
    windows: tuple[Window, ...]
    flags: tuple[str, ...] = ()
    timings: Mapping[str, float] = field(default_factory=dict)
    video: VideoInfo | None = None


@dataclass(frozen=True, eq=False)
class Sound:
    """A part of a span's sound, and where the whole span lies."""

    samples: "NDArray[np.float32]"  # one channel at SOUND_RATE; none if the video has no sound
    more: bool  # whether the span's sound goes on
    start_frame: int
    end_frame: int
    flags: tuple[str, ...]
    video: VideoInfo


@dataclass(frozen=True, eq=False)
class Utterance:
    """Speech without a long pause."""

    start: float  # of its first sample, from the start of the span
    samples: "NDArray[np.float32]"
    voiced: tuple[tuple[float, float], ...]  # the start and end of each run of speech, from its first sample

    @property
    def seconds(self) -> float:
        """From the first word to the last."""
        return self.voiced[-1][1] - self.voiced[0][0]


@dataclass(frozen=True)
class Generation:
    """How to choose an answer's tokens. The defaults are greedy."""

    max_tokens: int = 1024
    min_tokens: int = 0
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0  # 0 keeps every token
    presence_penalty: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None
    logit_bias: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """One question to the model. The clip, if any, goes before the text, and the text is never read as markup.

    A model that embeds takes the clip, or else the text. One that transcribes takes the sound.
    """

    text: str
    clip: Clip | None = None
    generation: Generation = field(default_factory=Generation)
    json_schema: Mapping[str, Any] | None = None  # constrains the answer, where the engine can
    logprobs: bool = False
    top_logprobs: int = 0  # asks for this many of the likeliest first tokens
    sound: "NDArray[np.float32] | None" = field(default=None, compare=False)  # at most 30 s
    language: str | None = None  # of the sound, as a code such as `de`

    @property
    def samples(self) -> "NDArray[np.float32]":
        """Its sound, or a moment's silence, so that any request can test a speech model."""
        import numpy as np

        return np.zeros(SOUND_RATE // 2, np.float32) if self.sound is None else self.sound


@dataclass(frozen=True)
class Token:
    """A piece of an answer, with the natural log of its probability among the tokens that the schema allowed."""

    text: str
    logprob: float


@dataclass(frozen=True)
class Answer:
    """What the model said, unchecked."""

    text: str
    finish_reason: str  # `stop` when the model ended it; else `length`, `error` or the engine's own word
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    tokens: tuple[Token, ...] = ()  # if asked for and available; their texts join up to `text`
    top_logprobs: tuple[Token, ...] = ()  # if asked for: what the first token might have been, in any order
    render_seconds: float = 0.0
    vectors: tuple[Sequence[float], ...] = ()  # of each frame, or of the text; of any length
    segments: tuple[TimedText, ...] = ()  # of a transcript, if the model times it
    language: str | None = None  # the one that it heard
