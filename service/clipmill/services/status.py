"""What a worker shows of itself."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

from clipmill.kafka.consumer.consumer import Backlog
from clipmill.kafka.outages import MOST_OUTAGES
from clipmill.pipeline import Load


class Phase(StrEnum):
    CHECKING = "checking"
    LOADING = "loading"
    RUNNING = "running"
    DRAINING = "draining"
    STOPPING = "stopping"


@dataclass(frozen=True)
class WorkerStatus:
    phase: Phase
    last_turn: float
    """When the loop last turned, by `time.monotonic`. It turns while running or draining, also with the broker down."""
    backlog: Backlog
    load: Load

    @property
    def outages(self) -> dict[str, str]:
        """The first few. A list of scraped links may have thousands of dead hosts."""
        return dict(islice(self.load.outages.items(), MOST_OUTAGES))
