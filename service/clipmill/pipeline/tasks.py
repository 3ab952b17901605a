"""Run a job's tasks as one graph, and ask each until its answer passes the checks."""

import asyncio
from dataclasses import dataclass

import structlog

from clipmill.clip import Clip, Flag, Request
from clipmill.concurrency import gather
from clipmill.engines import Model
from clipmill.errors import Code, JobError, Stage
from clipmill.pipeline.budget import spare_tokens
from clipmill.pipeline.state import JobState
from clipmill.pipeline.supervisor import EngineSupervisor
from clipmill.recipes import Task
from clipmill.recipes.checks import Accepted, Rejected, check_answer

log = structlog.get_logger()


def request_for(task: Task, text: str, clip: Clip | None, attempt: int = 0) -> Request:
    return Request(text, clip, task.generation_for(attempt), task.constraint, logprobs=task.categories is not None)


@dataclass(frozen=True)
class TaskRunner:
    """A task that fails is noted on the state and stops no other, so that a dead letter keeps what did pass."""

    engine: EngineSupervisor
    model: Model

    async def run(self, state: JobState, clip: Clip | None) -> None:
        """Start each task as soon as the answers that it reads are there. Without a clip, run only those that read."""
        ended = {name: asyncio.Event() for name, task in state.tasks.items() if clip is not None or task.reads}

        async def run(name: str, task: Task) -> None:
            for earlier in ended.keys() & task.reads:
                await ended[earlier].wait()
            try:
                if not task.reads:
                    state.add_answer(name, await self.ask(state, name, task, task.text, clip))
                elif state.answers.keys() >= set(task.reads):
                    state.add_answer(name, await self.ask(state, name, task, task.reading_text(state.answers)))
            except JobError as error:
                state.add_error(name, error)
            ended[name].set()

        with state.timed("engine"):
            async with self.engine.admit(clip):
                await gather(run(name, state.tasks[name]) for name in ended)

    async def ask(self, state: JobState, name: str, task: Task, text: str, clip: Clip | None = None) -> Accepted:
        """Raises JobError. Only the cost is noted on the state."""
        if clip is None and (spare := spare_tokens(self.model, task, text)) < 0:
            message = f"the earlier answers that {name!r} reads overflow the context by {-spare} tokens"
            raise JobError(Code.REQUEST_REJECTED, Stage.ENGINE, message)
        for attempt in range(task.checks.attempts):
            answer = await self.engine.generate(request_for(task, text, clip, attempt))
            state.timings["render"] += answer.render_seconds
            state.usage.update(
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
                state.flags.add(Flag.RETRIED)
            return accepted
        message = f"no answer to {name!r} passed (tries: {task.checks.attempts}); the last one {reason}"
        raise JobError(Code.ANSWER_INVALID, Stage.CHECK, message, answer=answer.text)
