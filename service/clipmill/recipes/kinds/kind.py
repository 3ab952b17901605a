"""What a kind of task says of itself: how it is answered, how its windows are joined, and which columns it has."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol

from clipmill.clip import Answer, Clip, Generation, Request, Role, Utterance
from clipmill.concurrency import gather
from clipmill.recipes.checks import Accepted, check_prose, finished_text
from clipmill.recipes.context import SEPARATOR_TOKENS, quote_answer, quote_read
from clipmill.recipes.options import Checks, GenerationOptions
from clipmill.schema.job import Job


class Run(Protocol):
    """What the pipeline does for one task of one job or window."""

    @property
    def answers(self) -> Mapping[str, Any]:
        """Those that the task reads."""

    @property
    def given(self) -> Any:
        """The answer that `Kind.read_job` found."""

    @property
    def clip(self) -> Clip | None:
        """The frames, for a kind that sees the video."""

    async def ask(self, text: str) -> Accepted:
        """Ask about the clip, with the job's context and any frames, until `Kind.check` passes. Raises JobError."""

    async def ask_text(self, text: str) -> Accepted:
        """The same, with nothing but the text."""

    async def generate(self, request: Request) -> Answer:
        """One request, unchecked. Raises JobError."""

    async def text_vector(self, *texts: str) -> Sequence[float]:
        """The direction of their mean, from a model that embeds. It is worked out once, not for each clip."""

    def utterances(self) -> AsyncIterator[list[Utterance]]:
        """The whole clip's speech, a few minutes at a time. Raises JobError."""

    def count_tokens(self, text: str) -> int: ...

    def spare_tokens(self, text: str) -> int:
        """What is left of the model's context beside this text and the longest answer."""


@dataclass(frozen=True)
class Part:
    """A task's answer for a part of the clip."""

    start: float
    end: float
    answer: Accepted
    frame_seconds: float = 0
    """The time that one of its sampled frames stands for."""

    @property
    def quoted(self) -> str:
        return quote_answer(f"From {self.start:.1f} to {self.end:.1f} seconds", self.answer.value)


@dataclass(frozen=True)
class Kind:
    """Its fields are keys of the task. By default the model answers in prose, and merges the windows' answers."""

    prompt: str | None
    language: str | None
    reads: tuple[str, ...]
    video: bool | None
    summary_prompt: str
    generation: GenerationOptions
    checks: Checks

    role: ClassVar[Role] = Role.GENERATE
    """What the task's model must do."""
    asks: ClassVar[bool] = True
    """Whether a model is asked the prompt."""
    summarises: ClassVar[bool] = True
    """Whether joining windows costs requests."""
    verifiable: ClassVar[bool] = False
    timed: ClassVar[bool] = False
    """Whether the answer is a list of timed texts."""
    scored: ClassVar[bool] = False
    """Whether it has a column in `details.confidence`."""
    retry_penalty: ClassVar[float] = -2
    """The least presence penalty after a rejected answer. In JSON a penalty would punish closing quotes."""

    @property
    def answer_schema(self) -> dict[str, Any] | None:
        """The JSON Schema of an answer, from which its columns follow. None for text."""
        return None

    @property
    def category_names(self) -> Collection[str]:
        return ()

    @property
    def score_names(self) -> Collection[str]:
        """Its keys in `details.scores`."""
        return ()

    @property
    def sees_video(self) -> bool:
        """Whether the model writes the answer with the video before it."""
        return not self.reads if self.video is None else self.video

    @cached_property
    def text(self) -> str:
        """All that the model is told."""
        return "\n\n".join([*([self.prompt.strip()] if self.prompt else []), *self.instructions()])

    def instructions(self) -> list[str]:
        """What follows the prompt: the form and the language of the answer."""
        return []

    @property
    def constraint(self) -> dict[str, Any] | None:
        """The schema that the engine decodes under."""
        return None

    @property
    def job_keys(self) -> Collection[str]:
        """The texts that `read_job` looks for."""
        return ()

    def read_job(self, name: str, job: Job, count_tokens: Callable[[str], int]) -> Accepted | None:
        """The answer, if it comes with the job. Raises JobError, before the video is fetched."""
        return None

    async def answer(self, run: Run) -> Accepted:
        return await run.ask(self.reading_text(run.answers))

    def check(self, answer: Answer) -> Accepted:
        """Raises Rejected."""
        return check_prose(finished_text(answer, self.generation.max_tokens), self.checks, self.language)

    def fit(self, accepted: Accepted, clip: Clip) -> Accepted:
        """Hold a checked answer to the clip that the model saw. Raises Rejected."""
        return accepted

    async def join(self, run: Run, parts: Sequence[Part], *, complete: bool) -> Accepted | None:
        """The whole clip's answer. Unless `complete`, some window has failed."""
        if not complete:
            return None

        async def merge(group: Sequence[Part]) -> Part:
            if len(group) == 1:
                return group[0]
            answer = await run.ask_text(self.summary_text([part.quoted for part in group]))
            return Part(group[0].start, group[-1].end, answer)

        # Neighbours are merged, as many at a time as the context holds, until one answer is left.
        room = run.spare_tokens(self.summary_text([]))
        while len(parts) > 1:
            groups: list[list[Part]] = [[]]
            used = 0
            for part in parts:
                cost = run.count_tokens(part.quoted) + SEPARATOR_TOKENS
                if used + cost > room and len(groups[-1]) > 1:
                    groups.append([])
                    used = 0
                groups[-1].append(part)
                used += cost
            parts = await gather(merge(group) for group in groups)
        return parts[0].answer

    def reading_text(self, answers: Mapping[str, Any]) -> str:
        """The request, after the earlier answers that it reads."""
        return "\n\n".join([*(quote_read(name, answers[name]) for name in self.reads), self.text])

    def summary_text(self, quoted_parts: list[str]) -> str:
        """The request that merges the answers for consecutive parts of a clip."""
        return "\n\n".join([*quoted_parts, self.summary_prompt.strip(), f"The request:\n{self.text}"])

    def request(self, text: str, clip: Clip | None, attempt: int = 0, thinking_tokens: int = 0) -> Request:
        """Attempt 0 is as the recipe says. Later ones sample, or a greedy failure would only repeat."""
        generation = Generation(**dict(self.generation))
        generation = replace(generation, max_tokens=generation.max_tokens + thinking_tokens)
        if attempt:
            # These are the values that Qwen evaluates with.
            generation = replace(
                generation,
                temperature=max(generation.temperature, 0.7),
                top_p=0.8,
                top_k=20,
                presence_penalty=max(generation.presence_penalty, self.retry_penalty),
                seed=None if generation.seed is None else generation.seed + attempt,
            )
        return Request(text, clip, generation, self.constraint, logprobs=self.scored)
