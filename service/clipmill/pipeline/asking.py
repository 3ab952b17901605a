"""Ask one model on behalf of one task, until its answer passes the checks."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import structlog

from clipmill.clip import Answer, Clip, Flag, Request, Utterance
from clipmill.engines.markup import answer_alone
from clipmill.engines.supervisor import EngineSupervisor
from clipmill.errors import Code, JobError, Stage
from clipmill.pipeline.budget import spare_tokens
from clipmill.pipeline.state import JobState
from clipmill.pipeline.utterances import canary_utterances, utterances
from clipmill.recipes import Task
from clipmill.recipes.checks import Accepted, Rejected
from clipmill.recipes.kinds.embed import unit_mean

log = structlog.get_logger()


@dataclass(frozen=True)
class TaskRun:
    """One task of one job or window, on one model. It is the `Run` that the task's kind works with."""

    engine: EngineSupervisor
    state: JobState
    name: str
    task: Task
    clip: Clip | None = None

    @property
    def answers(self) -> dict[str, Any]:
        return self.state.inputs_of(self.name)

    @property
    def given(self) -> Any:
        return self.state.given[self.name].value

    def count_tokens(self, text: str) -> int:
        return self.engine.model.count_tokens(text)

    def spare_tokens(self, text: str) -> int:
        return spare_tokens(self.engine.model, self.task, text)

    async def ask(self, text: str) -> Accepted:
        return await self._ask(self.state.with_context(text), self.clip)

    async def ask_text(self, text: str) -> Accepted:
        return await self._ask(text, None)

    async def text_vector(self, *texts: str) -> Sequence[float]:
        if texts not in (known := self.engine.text_vectors):
            known[texts] = unit_mean([(await self.generate(Request(text))).vectors[0] for text in texts])
        return known[texts]

    def utterances(self) -> AsyncIterator[list[Utterance]]:
        assert self.state.read_sound is not None
        self.state.asked.add(self.engine.name)
        return (canary_utterances if self.state.is_canary else utterances)(self.state.read_sound)

    async def generate(self, request: Request) -> Answer:
        """Raises JobError. Only the cost is noted on the state."""
        answer = await self.engine.generate(request, self.state.outages[self.engine.name])
        self.state.asked.add(self.engine.name)
        self.state.timings["render"] += answer.render_seconds
        self.state.usage.update(
            requests=1,
            prompt_tokens=answer.prompt_tokens,
            cached_tokens=answer.cached_tokens,
            completion_tokens=answer.completion_tokens,
        )
        return answer

    async def _ask(self, text: str, clip: Clip | None) -> Accepted:
        name, task = self.name, self.task
        if clip is None and self.engine.model.has_tokenizer and (spare := self.spare_tokens(text)) < 0:
            message = f"the earlier answers that {name!r} reads overflow the context by {-spare} tokens"
            raise JobError(Code.REQUEST_REJECTED, Stage.ENGINE, message)
        for attempt in range(task.checks.attempts):
            answer = await self.generate(task.kind.request(text, clip, attempt, self.engine.model.thinking_tokens))
            try:
                accepted = task.kind.check(replace(answer, text=answer_alone(answer.text)))
                accepted = task.kind.fit(accepted, clip) if clip else accepted
            except Rejected as rejection:
                reason = str(rejection)
                log.info("answer rejected", task=name, attempt=attempt + 1, reason=reason)
                continue
            if attempt:
                self.state.flag_answer(name, Flag.RETRIED)
            return accepted
        message = f"no answer to {name!r} passed (tries: {task.checks.attempts}); the last one {reason}"
        raise JobError(Code.ANSWER_INVALID, Stage.CHECK, message, answer=answer.text)
