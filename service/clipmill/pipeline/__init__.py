"""A job goes in and an outcome comes out: fetching, decoding, tasks, checks and retries. No Kafka."""

from clipmill.pipeline.budget import planner_for
from clipmill.pipeline.pipeline import Pipeline
from clipmill.pipeline.progress import Load

__all__ = ["Load", "Pipeline", "planner_for"]
