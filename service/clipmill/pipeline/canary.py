"""A built-in clip that tells a broken worker from a bad job."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import structlog

from clipmill.errors import EngineDead
from clipmill.recipes import Recipe
from clipmill.schema.failure import Failure
from clipmill.schema.job import Job
from clipmill.schema.timed import timed_text

CLIP = Path(__file__).with_name("canary.mp4")
_CAPTION = "A red square is on a white background. It slides to the right."


def is_canary(job: Job) -> bool:
    """It is there to test the engines, so no `skip` or `when` holds it back."""
    return (job.url, job.job_id) == (str(CLIP), "canary")


async def check_canary(run: Callable[[Job], Awaitable[object]], recipe: Recipe | None = None) -> None:
    """Raises EngineDead if the clip fails twice in a row. A sampled answer may be bad once."""
    tasks = recipe.tasks if recipe else {}
    # The same text stands in for whatever the recipe takes from a job.
    answers: dict[str, object] = {
        key: _CAPTION for name, task in tasks.items() for key in task.inputs - (tasks.keys() - {name})
    }
    for task in tasks.values():
        answers |= dict.fromkeys(task.kind.job_keys, [timed_text(0, 1, _CAPTION)] if task.kind.timed else _CAPTION)
    job = Job(url=str(CLIP), job_id="canary", answers=answers or None)
    with structlog.contextvars.bound_contextvars(job_id="canary"):
        if not isinstance(await run(job), Failure) or not isinstance(outcome := await run(job), Failure):
            return
    raise EngineDead(
        f"the canary, a built-in clip, failed with {outcome.error.code}: {outcome.error.message}. "
        "Check the decoders, the engine and the recipe. For a stand-in model, set CLIPMILL_PIPELINE__CANARY=false"
    )
