"""What the page needs to turn a reviewer's marks into references and jobs. No credential goes into it."""

import json
from typing import Any

from clipmill.redact import redact_text, redact_url
from clipmill.schema.result import Result


def review_data(result: Result) -> dict[str, Any]:
    by_url = {"url": redact_url(result.url), "start_frame": result.start_frame, "end_frame": result.end_frame}
    by_id = {"job_id": result.job_id} if redact_text(result.job_id) == result.job_id else {}
    job = by_id | by_url | ({"metadata": _redacted(result.metadata)} if result.metadata else {})
    # The job stays text, since JavaScript would round a long integer in its metadata.
    return {"clip": by_id or by_url, "job": json.dumps(job, ensure_ascii=False)}


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {redact_text(key): _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact_text(value) if isinstance(value, str) else value
