"""A task that the model answers in prose."""

from clipmill.clip import Answer
from clipmill.recipes.checks import Accepted, check_prose, finished_text
from clipmill.recipes.kinds.kind import Kind


class FreeText(Kind):
    verifiable = True
    retry_penalty = 1.5

    def instructions(self) -> list[str]:
        return [f"Write your answer in {self.language}."] if self.language else []

    def check(self, answer: Answer) -> Accepted:
        return check_prose(finished_text(answer, self.generation.max_tokens), self.checks, self.language)
