"""What the page needs to turn a reviewer's marks into references and jobs. No credential goes into it."""

import hashlib
import json
from typing import Any

from clipmill.quality.evaluation.answers import category_of, label_of
from clipmill.quality.evaluation.thresholds import signal_of
from clipmill.quality.report.survey import OTHERS, Survey
from clipmill.recipes.task import Task
from clipmill.redact import redact_json, redact_text, redact_url
from clipmill.schema.result import Result


def review_data(result: Result, place: str) -> dict[str, Any]:
    """Marks are stored under `key`, which stands for this footage in the labels at this place."""
    by_url = {"url": redact_url(result.url), "start_frame": result.start_frame, "end_frame": result.end_frame}
    by_id = {"job_id": result.job_id} if redact_text(result.job_id) == result.job_id else {}
    job = by_id | by_url | ({"metadata": redact_json(result.metadata)} if result.metadata else {})
    footage = ascii((place, result.job_id, by_url, result.details.measurements and result.details.measurements.hash))
    key = hashlib.sha256(footage.encode()).hexdigest()[:32]
    # The job stays text, since JavaScript would round a long integer in its metadata.
    return {"key": key, "clip": by_id or by_url, "job": json.dumps(job, ensure_ascii=False)}


def answer_data(result: Result, task: str, survey: Survey) -> dict[str, Any]:
    """The `categories` are the recipe's or, if it is not known, those that the task has answered."""
    answer, signal, categories = result.answers[task], signal_of(result, task), None
    if (own := category_of(answer)) is not None:
        defined = _task_of(result, task, survey)
        seen = (
            one.value for one in survey.facets if (one.kind, one.task) == ("category", task) and one.value != OTHERS
        )
        categories = [*dict.fromkeys([*((defined and defined.categories) or seen), own])]
    return {"task": task, "text": label_of(answer), "categories": categories, "score": signal and signal[1]}


def checked_itself(result: Result, task: str, survey: Survey) -> bool:
    """An older result names neither. Its one model checked, and also wrote unless the recipe took a given text."""
    details, defined = result.details, _task_of(result, task, survey)
    if task in details.checked_by:
        return details.checked_by[task] == details.written_by.get(task)
    return task in details.claims and defined is not None and not defined.given


def _task_of(result: Result, task: str, survey: Survey) -> Task | None:
    recipe = survey.recipes.get((result.details.origin.get(task) or result.details).recipe.hash)
    return recipe.tasks.get(task) if recipe else None
