"""A task that the model answers in prose."""

from clipmill.recipes.kinds.kind import Kind


class FreeText(Kind):
    verifiable = True
    retry_penalty = 1.5

    def instructions(self) -> list[str]:
        return [f"Write your answer in {self.language}."] if self.language else []
