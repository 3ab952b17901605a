"""The service: it takes jobs from Kafka through the pipeline, and gives each exactly one outcome."""

from clipmill.services.labelling import run_worker
from clipmill.services.status import Phase, WorkerStatus
from clipmill.services.worker import Worker

__all__ = ["Phase", "Worker", "WorkerStatus", "run_worker"]
