"""One job from start to end: decode its clip, ask its tasks, write its outcome."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from clipmill.clip import Clip, Span, Split, Window
from clipmill.errors import JobError
from clipmill.messages import Details, Failure, Job, ModelName, Outcome, RecipeName, Result
from clipmill.pipeline.asking import Asker
from clipmill.pipeline.budget import Budget
from clipmill.pipeline.progress import Progress, Step
from clipmill.pipeline.sheet import Sheet
from clipmill.pipeline.supply import Order, Supply
from clipmill.pipeline.waiting import together
from clipmill.pipeline.windows import join_windows
from clipmill.recipes import Recipe, Task
from clipmill.redact import redact_url

# One long clip must not crowd out the other jobs.
_WINDOWS_AT_ONCE = 4


@dataclass(frozen=True)
class Labeller:
    recipe: Recipe
    budget: Budget
    supply: Supply
    asker: Asker

    async def label(self, job: Job, batch: int, progress: Progress) -> Outcome:
        began = time.monotonic()
        try:
            tasks = self.recipe.tasks_for(job.tasks)
            watching = {name: task for name, task in tasks.items() if not task.reads}
            sheet = await self._watch(Order(job.url, Span.of(job), self.budget, batch), watching, progress)
        except JobError as error:
            return Failure.of(job, error)
        await self.asker.about_answers(sheet, {name: task for name, task in tasks.items() if task.reads})
        answers = {name: sheet.answers[name] for name in tasks if name in sheet.answers}
        if sheet.errors:
            return Failure.of(job, sheet.errors[0], answers)
        sheet.timings["total"] = time.monotonic() - began
        return Result(
            job_id=job.id,
            url=redact_url(job.url),
            start_frame=sheet.start_frame,
            end_frame=sheet.end_frame,
            metadata=job.metadata,
            details=self._details(sheet),
            **{name: answer for name, answer in answers.items() if job.tasks is None or name in job.tasks},
        )

    async def _watch(self, order: Order, tasks: Mapping[str, Task], progress: Progress) -> Sheet:
        ordered = time.monotonic()
        async with self.supply.frames(order, progress) as decoded:
            arrived = time.monotonic()
            sheet = Sheet(decoded.start_frame, decoded.end_frame, flags=set(decoded.flags))
            sheet.timings.update(decoded.timings)
            sheet.timings["queue"] = max(0, arrived - ordered - sheet.timings["fetch"] - sheet.timings["decode"])
            if isinstance(decoded, Clip):
                progress.move(Step.ENGINE)
                sheet.frames = decoded.frames
                await self.asker.about_clip(sheet, tasks, decoded)
                sheet.timings["engine"] = time.monotonic() - arrived
                return sheet
        await join_windows(self.asker, sheet, tasks, await self._watch_windows(order, decoded, tasks, progress))
        return sheet

    async def _watch_windows(
        self, order: Order, split: Split, tasks: Mapping[str, Task], progress: Progress
    ) -> list[tuple[Window, Sheet]]:
        """Once a window cannot be decoded the job is lost, so those that have not begun get an empty sheet."""
        turns, lost = asyncio.Semaphore(_WINDOWS_AT_ONCE), asyncio.Event()
        budget = replace(order.budget, may_split=False)

        async def watch(window: Window) -> tuple[Window, Sheet]:
            span, sheet = Span(window.start_frame, window.end_frame), Sheet()
            async with turns:
                try:
                    if not lost.is_set():
                        sheet = await self._watch(replace(order, span=span, budget=budget), tasks, progress)
                except JobError as error:
                    sheet.refuse(None, error)
                    lost.set()
            return window, sheet

        return await together(map(watch, split.windows))

    def _details(self, sheet: Sheet) -> Details:
        assert sheet.frames is not None
        return Details(
            frames=sheet.frames,
            flags=sorted(sheet.flags),
            confidence={name: float(f"{value:.4g}") for name, value in sheet.confidence.items()},
            usage=dict(sheet.usage),
            timings={stage: round(seconds, 3) for stage, seconds in sheet.timings.items()},
            model=ModelName(name=self.asker.model.name, revision=self.asker.model.revision),
            recipe=RecipeName(name=self.recipe.name, hash=self.recipe.hash),
            windows=sheet.windows,
        )
