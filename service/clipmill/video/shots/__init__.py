"""Cut videos into shots, and name each shot's camera motion. OpenCV loads only in the decoder processes."""

from clipmill.video.shots.found import Found, Shot
from clipmill.video.shots.jobs import shot_jobs
from clipmill.video.shots.work import FindShots, require_opencv

__all__ = ["FindShots", "Found", "Shot", "require_opencv", "shot_jobs"]
