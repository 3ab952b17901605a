"""A task whose answer comes with the job."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from clipmill.errors import Code, JobError, Stage
from clipmill.recipes.checks import Accepted
from clipmill.recipes.context import MOST_CHARACTERS_A_TOKEN
from clipmill.recipes.kinds.free_text import FreeText
from clipmill.recipes.kinds.kind import Part, Run
from clipmill.schema.job import Job
from clipmill.schema.timed import is_timed


@dataclass(frozen=True)
class GivenText(FreeText):
    given: str

    asks = summarises = sees_video = False

    def __post_init__(self) -> None:
        if self.reads or self.video is not None:
            raise ValueError("the model does not answer a task with `given`, so it takes no `reads` or `video`")

    @property
    def job_keys(self) -> Collection[str]:
        return (self.given,)

    def read_job(self, name: str, job: Job, count_tokens: Callable[[str], int]) -> Accepted:
        metadata = job.metadata or {}
        if job.answers and self.given in job.answers:
            place, text = f"answers.{self.given}", job.answers[self.given]
            if text is None:
                return Accepted(None)
        else:
            key = self.given if self.given in metadata else self.given.removeprefix("metadata.")
            place, text = f"metadata.{key}", metadata.get(key)
        if text is None:
            keys = ", ".join(key for key, value in metadata.items() if value is not None) or "no keys"
            keys += f", and its answers have {', '.join(job.answers)}" if job.answers else ""
            problem = f"is missing (the job's metadata has {keys}); add it, or name another key in `given`"
        elif not (problem := self.problem_with(text, count_tokens) or ""):
            return Accepted(text)
        message = f"the task {name!r} takes its text from {place}, which {problem}"
        raise JobError(Code.INVALID_JOB, Stage.PARSE, message, name)

    def problem_with(self, value: Any, count_tokens: Callable[[str], int]) -> str | None:
        most = self.generation.max_tokens
        if value and is_timed(value):
            return "is a list of events; give the task `events: {}`"
        if not isinstance(value, str):
            return f"is {value!r:.80}; it must be one string"
        if not any(character.isalnum() for character in value):
            return f"is {value!r:.80}, which has no words"
        if len(value) > most * MOST_CHARACTERS_A_TOKEN or count_tokens(value) > most:
            return f"is longer than the task's generation.max_tokens of {most}; raise that, or shorten the text"
        return None

    async def answer(self, run: Run) -> Accepted:
        return Accepted(run.given)

    async def join(self, run: Run, parts: Sequence[Part], *, complete: bool) -> Accepted | None:
        return parts[0].answer if complete else None
