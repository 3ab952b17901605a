"""Check an answer against the video, claim by claim, and do with unsupported claims what the task says."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from clipmill.clip import MOST_TOP_LOGPROBS, Clip, Flag, Generation, Request
from clipmill.concurrency import gather
from clipmill.errors import Code, JobError, Stage
from clipmill.pipeline.asking import TaskRun
from clipmill.pipeline.state import Claim, JobState
from clipmill.recipes import Task
from clipmill.recipes.checks import Accepted, length_flags
from clipmill.recipes.claims import sentences, support, without
from clipmill.recipes.verify import Verify, rewriting_text, split_text
from clipmill.schema.result import CheckedClaim

_FACTS = Task.model_validate({
    "prompt": "Split a sentence into facts.",
    "schema": {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 12},
    "generation": {"max_tokens": 384},
    "checks": {"attempts": 1},
})  # fmt: skip


def claim_request(options: Verify, claim: str, clip: Clip | None) -> Request:
    """It holds no other claim and none of the job's context, which would vouch for the claim."""
    return Request(options.question_for(claim), clip, Generation(max_tokens=1), top_logprobs=MOST_TOP_LOGPROBS)


def nothing_left(name: str, answer: str | None = None) -> JobError:
    message = f"the video supports no sentence of the answer to {name!r}"
    return JobError(Code.ANSWER_INVALID, Stage.CHECK, message, answer=answer)


@dataclass(frozen=True)
class Verifier:
    """For one task of one job or window."""

    run: TaskRun  # on the model that writes
    judge: TaskRun
    options: Verify

    async def verify(self, answer: Accepted) -> Accepted | None:
        """Notes the claims on the state. None if nothing is left of a window's answer, which fails no job."""
        state, given = self.run.state, self.run.state.given.get(self.run.name)
        if given:
            async with given.lock:
                claims = given.claims = given.claims or await self.split(answer.value)
        else:
            claims = await self.split(answer.value)
        checked = state.claims[self.run.name] = await self.check(claims)
        if given and state.window:
            return answer  # another window may show what this one does not
        if self.options.unsupported == "rewrite" and (weak := self._unsupported(checked)):
            state.flag_answer(self.run.name, Flag.UNSUPPORTED_CLAIM)
            answer = await self.run.ask(rewriting_text(self.run.task.kind, answer.value, [each.text for each in weak]))
            checked = await self.check(await self.split(answer.value), known=checked)
        return self._keep_supported(answer, checked)

    def join(self, answer: Accepted, windows: Sequence[JobState]) -> Accepted | None:
        """A given text is of the whole clip, so a claim of it holds if any window shows it."""
        state, name = self.run.state, self.run.name
        if name not in state.given:
            return answer
        by_claim = zip(*(window.claims[name] for window in windows if name in window.claims), strict=True)
        state.claims[name] = [max(checks, key=lambda claim: claim.support) for checks in by_claim]
        return self._keep_supported(answer, state.claims[name])

    def _keep_supported(self, answer: Accepted, checked: Sequence[CheckedClaim]) -> Accepted | None:
        if not (weak := self._unsupported(checked)):
            return answer
        self.run.state.flag_answer(self.run.name, Flag.UNSUPPORTED_CLAIM)
        if self.options.unsupported == "flag":
            return answer
        if kept := without(answer.value, {claim.sentence or claim.text for claim in weak}):
            return replace(answer, value=kept, flags=answer.flags + length_flags(kept, self.run.task.checks))
        if self.run.state.window:
            return None
        raise nothing_left(self.run.name, answer.value)

    def _unsupported(self, checked: Sequence[CheckedClaim]) -> list[CheckedClaim]:
        return [claim for claim in checked if claim.support < self.options.threshold]

    async def split(self, text: str) -> list[Claim]:
        if self.options.claims == "sentences":
            return [Claim(sentence) for sentence in sentences(text)]
        return [fact for facts in await gather(map(self._facts, sentences(text))) for fact in facts]

    async def _facts(self, sentence: str) -> list[Claim]:
        """A sentence that the model fails to split is checked whole."""
        try:
            listed = (await replace(self.run, task=_FACTS).ask_text(split_text(sentence))).value
        except JobError as error:
            if error.code is not Code.ANSWER_INVALID:
                raise
            listed = []
        facts = dict.fromkeys(fact for item in listed for fact in sentences(item))
        return [Claim(fact, sentence) for fact in facts or [sentence]]

    async def check(self, claims: Sequence[Claim], known: Sequence[CheckedClaim] = ()) -> list[CheckedClaim]:
        """All at once, so that they find the frames in the engine's prefix cache. No claim is asked twice."""
        supports = {claim.text: claim.support for claim in known}
        new = list(dict.fromkeys(claim.text for claim in claims if claim.text not in supports))
        supports |= zip(new, await gather(self._support(text) for text in new), strict=True)
        return [CheckedClaim(text=each.text, support=supports[each.text], sentence=each.sentence) for each in claims]

    async def _support(self, claim: str) -> float:
        answer = await self.judge.generate(claim_request(self.options, claim, self.judge.clip))
        if (probability := support(answer.top_logprobs)) is None:
            reason = "said neither yes nor no" if answer.top_logprobs else "gave no probabilities"
            message = f"asked whether a claim of {self.run.name!r} is true, the model {reason}: {claim!r}"
            raise JobError(Code.ANSWER_INVALID, Stage.CHECK, message, answer=answer.text)
        return float(f"{probability:.4g}")
