"""Check an answer against the video, claim by claim, and do with unsupported claims what the task says."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from clipmill.clip import MOST_TOP_LOGPROBS, Clip, Flag, Generation, Request, Window
from clipmill.concurrency import gather
from clipmill.errors import Code, JobError, Stage
from clipmill.pipeline.asking import TaskRun
from clipmill.pipeline.state import Claim, JobState
from clipmill.recipes import Task
from clipmill.recipes.checks import Accepted, length_flags
from clipmill.recipes.claims import sentences, support, without
from clipmill.recipes.verify import Verify, rewriting_text, split_text
from clipmill.schema.result import CheckedClaim
from clipmill.schema.timed import TimedText

_FACTS = Task.model_validate({
    "prompt": "Split a sentence into facts.",
    "schema": {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 12},
    "generation": {"max_tokens": 384},
    "checks": {"attempts": 1},
})  # fmt: skip
_HALF_A_MILLISECOND = 0.0005  # An event's seconds are rounded, and a frame's are not.


def claim_request(options: Verify, claim: str, clip: Clip | None) -> Request:
    """It holds no other claim and none of the job's context, which would vouch for the claim."""
    return Request(options.question_for(claim), clip, Generation(max_tokens=1), top_logprobs=MOST_TOP_LOGPROBS)


def frames_between(clip: Clip, start: float, end: float) -> Clip:
    """As a clip of their own. If no frame was sampled in these seconds, it has the one before and the one after."""
    first, stop = bisect_left(clip.seconds, start), bisect_left(clip.seconds, end)
    if first == stop:
        first, stop = max(first - 1, 0), min(stop + 1, len(clip.seconds))
    origin, indices = clip.seconds[first], clip.indices[first:stop]
    seconds = tuple(time - origin for time in clip.seconds[first:stop])
    duration = (*clip.seconds, clip.duration)[stop] - origin
    # Engines cache by the key, so all else must follow from it.
    key = f"{clip.key}:{first}-{stop}"
    return Clip(clip.pixels[first:stop], indices, seconds, indices[0], indices[-1], duration, key)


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
        """A given text is of the whole clip, so a claim of it holds if any window shows it.

        A given event has the mean support of its parts, by their length.
        """
        state, name = self.run.state, self.run.name
        if name not in state.given:
            return answer
        seen = [part.window for part in windows if part.window and name in part.claims]
        by_claim = zip(*(part.claims[name] for part in windows if name in part.claims), strict=True)
        state.claims[name] = [_over_windows(checks, seen) for checks in by_claim]
        return self._keep_supported(answer, state.claims[name])

    def _keep_supported(self, answer: Accepted, checked: Sequence[CheckedClaim]) -> Accepted | None:
        if not (weak := self._unsupported(checked)):
            return answer
        self.run.state.flag_answer(self.run.name, Flag.UNSUPPORTED_CLAIM)
        if self.options.unsupported == "flag":
            return answer
        if self.run.task.kind.timed:
            gone = {Claim(each.sentence or each.text, None, each.start_seconds, each.end_seconds) for each in weak}
            events = [each for each in answer.value if gone.isdisjoint(self._at(each, _sentences(each["text"])))]
            return replace(answer, value=events)
        if kept := without(answer.value, {claim.sentence or claim.text for claim in weak}):
            return replace(answer, value=kept, flags=answer.flags + length_flags(kept, self.run.task.checks))
        if self.run.state.window:
            return None
        raise nothing_left(self.run.name, answer.value)

    def _unsupported(self, checked: Sequence[CheckedClaim]) -> list[CheckedClaim]:
        return [claim for claim in checked if claim.support < self.options.threshold]

    async def split(self, answer: str | Sequence[TimedText]) -> list[Claim]:
        if not isinstance(answer, str):
            split = await gather(self.split(event["text"]) for event in answer)
            return [claim for event, claims in zip(answer, split, strict=True) for claim in self._at(event, claims)]
        if self.options.claims == "sentences":
            return _sentences(answer)
        return [fact for facts in await gather(map(self._facts, sentences(answer))) for fact in facts]

    @property
    def _window_start(self) -> float:
        return window.start_seconds if (window := self.run.state.window) else 0

    def _at(self, event: TimedText, claims: Sequence[Claim]) -> list[Claim]:
        """With the event's seconds. What the model writes of a window counts from the window's start."""
        shift = 0 if self.run.name in self.run.state.given else self._window_start
        start, end = round(shift + event["start_seconds"], 3), round(shift + event["end_seconds"], 3)
        return [replace(claim, start_seconds=start, end_seconds=end) for claim in claims]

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
        supports = {_asked(claim): claim.support for claim in known}
        new = list(dict.fromkeys(asked for asked in map(_asked, claims) if asked not in supports))
        supports |= zip(new, await gather(self._support(*asked) for asked in new), strict=True)
        return [CheckedClaim(**asdict(claim), support=supports[_asked(claim)]) for claim in claims]

    async def _support(self, claim: str, start: float | None, end: float | None) -> float:
        clip = self.judge.clip
        if clip and start is not None and end is not None:
            start, end = start - self._window_start, end - self._window_start
            if end <= 0 or start >= clip.duration:
                return 0  # Only a given event can lie outside the clip or the window.
            clip = frames_between(clip, start - _HALF_A_MILLISECOND, end - _HALF_A_MILLISECOND)
        answer = await self.judge.generate(claim_request(self.options, claim, clip))
        if (probability := support(answer.top_logprobs)) is None:
            reason = "said neither yes nor no" if answer.top_logprobs else "gave no probabilities"
            message = f"asked whether a claim of {self.run.name!r} is true, the model {reason}: {claim!r}"
            raise JobError(Code.ANSWER_INVALID, Stage.CHECK, message, answer=answer.text)
        return float(f"{probability:.4g}")


def _sentences(text: str) -> list[Claim]:
    return [Claim(sentence) for sentence in sentences(text)]


def _asked(claim: Claim | CheckedClaim) -> tuple[str, float | None, float | None]:
    return claim.text, claim.start_seconds, claim.end_seconds


def _over_windows(checks: Sequence[CheckedClaim], windows: Sequence[Window]) -> CheckedClaim:
    _, start, end = _asked(checks[0])
    if start is None or end is None:
        return max(checks, key=lambda claim: claim.support)
    shared = [max(0, min(end, each.end_seconds) - max(start, each.start_seconds)) for each in windows]
    total = sum(claim.support * seconds for claim, seconds in zip(checks, shared, strict=True))
    return checks[0].model_copy(update={"support": float(f"{total / (sum(shared) or 1):.4g}")})
