"""A job goes in and an outcome comes out: micro-batches, admission, decoding, asking, checking and retries."""

from clipmill.pipeline.budget import Budget
from clipmill.pipeline.pipeline import Pipeline
from clipmill.pipeline.progress import Load

__all__ = ["Budget", "Load", "Pipeline"]
