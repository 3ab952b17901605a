"""Put one task to the model until its answer passes the checks."""

from collections.abc import Mapping
from dataclasses import dataclass

import structlog

from clipmill.clip import Clip, Flag, Request
from clipmill.engines import Model
from clipmill.errors import Code, JobError, Stage
from clipmill.pipeline.budget import spare_tokens
from clipmill.pipeline.sheet import Sheet
from clipmill.pipeline.waiting import together
from clipmill.pipeline.watched_engine import WatchedEngine
from clipmill.recipes import Task
from clipmill.recipes.checks import Accepted, Rejected, check_answer

log = structlog.get_logger()


def request_for(task: Task, text: str, clip: Clip | None, attempt: int = 0) -> Request:
    return Request(text, clip, task.generation_for(attempt), task.constraint, logprobs=task.categories is not None)


@dataclass(frozen=True)
class Asker:
    """A task that fails is noted on the sheet and stops no other, so that a dead letter keeps what did pass."""

    engine: WatchedEngine
    model: Model

    async def about_clip(self, sheet: Sheet, tasks: Mapping[str, Task], clip: Clip) -> None:
        """All tasks go at once, and share the clip's encoding in the engine."""
        await together(self._answer(sheet, name, task, task.text, clip) for name, task in tasks.items())

    async def about_answers(self, sheet: Sheet, tasks: Mapping[str, Task]) -> None:
        """Each task goes in the first round in which the answers that it reads are there."""
        left = dict(tasks)
        while ready := [name for name, task in left.items() if set(task.reads) <= sheet.answers.keys()]:
            due = [(name, left.pop(name)) for name in ready]
            await together(self._answer(sheet, name, task, task.reading_text(sheet.answers)) for name, task in due)

    async def _answer(self, sheet: Sheet, name: str, task: Task, text: str, clip: Clip | None = None) -> None:
        try:
            sheet.accept(name, await self.ask(sheet, name, task, text, clip))
        except JobError as error:
            sheet.refuse(name, error)

    async def ask(self, sheet: Sheet, name: str, task: Task, text: str, clip: Clip | None = None) -> Accepted:
        """Raises JobError. Only the cost is noted on the sheet."""
        if clip is None and (spare := spare_tokens(self.model, task, text)) < 0:
            message = f"the earlier answers that {name!r} reads overflow the context by {-spare} tokens"
            raise JobError(Code.REQUEST_REJECTED, Stage.ENGINE, message)
        for attempt in range(task.checks.attempts):
            answer = await self.engine.generate(request_for(task, text, clip, attempt))
            sheet.timings["render"] += answer.render_seconds
            sheet.usage.update(
                requests=1,
                prompt_tokens=answer.prompt_tokens,
                cached_tokens=answer.cached_tokens,
                completion_tokens=answer.completion_tokens,
            )
            try:
                accepted = check_answer(task, answer)
            except Rejected as rejection:
                reason = str(rejection)
                log.info("answer rejected", task=name, attempt=attempt + 1, reason=reason)
                continue
            if attempt:
                sheet.flags.add(Flag.RETRIED)
            return accepted
        message = f"no answer to {name!r} passed (tries: {task.checks.attempts}); the last one {reason}"
        raise JobError(Code.ANSWER_INVALID, Stage.CHECK, message, answer=answer.text)
