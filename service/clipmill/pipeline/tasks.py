"""Run a job's tasks as one graph, and ask each until its answer passes the checks."""

import asyncio
from dataclasses import dataclass, replace

import structlog

from clipmill.clip import Answer, Clip, Flag, Request
from clipmill.concurrency import gather
from clipmill.engines import Model
from clipmill.engines.markup import answer_alone
from clipmill.engines.supervisor import EngineSupervisor
from clipmill.errors import Code, JobError, Stage
from clipmill.pipeline.budget import spare_tokens
from clipmill.pipeline.state import JobState
from clipmill.pipeline.verifier import Verifier
from clipmill.recipes import Task
from clipmill.recipes.checks import Accepted, Rejected, check_answer

log = structlog.get_logger()


def request_for(task: Task, text: str, clip: Clip | None, attempt: int = 0, thinking_tokens: int = 0) -> Request:
    generation = task.generation_for(attempt)
    generation = replace(generation, max_tokens=generation.max_tokens + thinking_tokens)
    return Request(text, clip, generation, task.constraint, logprobs=task.categories is not None)


def _comes_back(task: Task) -> bool:
    """Whether it sends a request with the frames after some other request has been answered."""
    if task.given and task.verify:
        return task.verify.claims == "facts" or task.verify.unsupported == "rewrite"
    return task.verify is not None or bool(task.reads and task.video)


@dataclass(frozen=True)
class TaskRunner:
    """A task that fails is noted on the state and stops no other, so that a dead letter keeps what did pass."""

    engine: EngineSupervisor
    model: Model

    async def run(self, state: JobState, clip: Clip | None) -> None:
        """Start each task as soon as the answers that it reads are there. Without a clip, those that need none."""
        ended = {name: asyncio.Event() for name, task in state.tasks.items() if clip or not task.needs_frames}
        if clip and any(map(_comes_back, state.tasks.values())):
            clip = replace(clip, revisited=True)

        async def run(name: str, task: Task) -> None:
            for earlier in ended.keys() & task.reads:
                await ended[earlier].wait()
            try:
                if state.answers.keys() >= set(task.reads) and (answer := await self._answer(state, name, task, clip)):
                    state.add_answer(name, answer)
            except JobError as error:
                state.add_error(name, error)
            ended[name].set()

        with state.timed("engine"):
            async with self.engine.admit(clip):
                await gather(run(name, state.tasks[name]) for name in ended)

    async def _answer(self, state: JobState, name: str, task: Task, clip: Clip | None) -> Accepted | None:
        if task.given:
            answer = Accepted(state.given[name].text)
        else:
            text = state.with_context(task.reading_text(state.answers))
            answer = await self.ask(state, name, task, text, clip if task.sees_video else None)
        if task.verify and clip:
            return await Verifier(self, state, name, task, task.verify).verify(answer, clip)
        return answer

    async def generate(self, state: JobState, request: Request) -> Answer:
        """Raises JobError. Only the cost is noted on the state."""
        answer = await self.engine.generate(request)
        state.timings["render"] += answer.render_seconds
        state.usage.update(
            requests=1,
            prompt_tokens=answer.prompt_tokens,
            cached_tokens=answer.cached_tokens,
            completion_tokens=answer.completion_tokens,
        )
        return answer

    async def ask(self, state: JobState, name: str, task: Task, text: str, clip: Clip | None = None) -> Accepted:
        """Generate until an answer passes the task's checks. Raises JobError."""
        if clip is None and (spare := spare_tokens(self.model, task, text)) < 0:
            message = f"the earlier answers that {name!r} reads overflow the context by {-spare} tokens"
            raise JobError(Code.REQUEST_REJECTED, Stage.ENGINE, message)
        for attempt in range(task.checks.attempts):
            answer = await self.generate(state, request_for(task, text, clip, attempt, self.model.thinking_tokens))
            try:
                accepted = check_answer(task, replace(answer, text=answer_alone(answer.text)))
            except Rejected as rejection:
                reason = str(rejection)
                log.info("answer rejected", task=name, attempt=attempt + 1, reason=reason)
                continue
            if attempt:
                state.flags.add(Flag.RETRIED)
            return accepted
        message = f"no answer to {name!r} passed (tries: {task.checks.attempts}); the last one {reason}"
        raise JobError(Code.ANSWER_INVALID, Stage.CHECK, message, answer=answer.text)
