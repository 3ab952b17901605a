"""A video's job and its shots, to a job for each shot. Pure."""

import hashlib
from typing import Any

from clipmill.schema.job import Job
from clipmill.video.shots.found import Found, Shot

_OWN_KEYS = ("shot", "camera_motion")
# A job id has at most 1024 characters.
_LONGEST_STEM = 960


def shot_jobs(job: Job, found: Found) -> tuple[list[Job], dict[str, float]]:
    """The jobs in time order, and the seconds by what became of them. `found` is for the job's own range."""
    inherited = dict(job.metadata or {})
    for key in _OWN_KEYS:
        _set_aside(inherited, key)
    jobs = [
        Job(
            url=job.url,
            start_frame=shot.start_frame,
            end_frame=shot.end_frame,
            tasks=job.tasks,
            recipe=job.recipe,
            job_id=job.job_id and _shot_id(job.job_id, shot),
            metadata=inherited
            | {"shot": number}
            | ({"camera_motion": shot.camera_motion} if shot.camera_motion else {}),
        )
        for number, shot in enumerate(found.shots)
    ]
    return jobs, found.seconds


def _set_aside(metadata: dict[str, Any], key: str) -> None:
    """The video's own value is kept under another name."""
    if key in metadata:
        _set_aside(metadata, f"video_{key}")
        metadata[f"video_{key}"] = metadata.pop(key)


def _shot_id(video_id: str, shot: Shot) -> str:
    """By its frames and not its number, so that an id never comes to mean another clip under other settings."""
    stem = video_id if len(video_id) <= _LONGEST_STEM else hashlib.sha256(video_id.encode()).hexdigest()
    return f"{stem}-{shot.start_frame}-{shot.end_frame}"
