"""The service: it takes jobs from Kafka through the pipeline, and gives each exactly one outcome."""

from clipmill.worker.service import run_worker
from clipmill.worker.status import Phase, WorkerStatus
from clipmill.worker.worker import Worker

__all__ = ["Phase", "Worker", "WorkerStatus", "run_worker"]
