"""What a worker shows of itself."""

import time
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

    def why_unhealthy(self, patience_seconds: float) -> str | None:
        """Only what a restart would mend: it costs a whole model load."""
        if self.phase is Phase.STOPPING:
            # A dead or stalled engine leads here, and closing such an engine may hang.
            return "the worker is stopping; its log says why"
        still = time.monotonic() - self.last_turn
        if self.phase in (Phase.RUNNING, Phase.DRAINING) and still > patience_seconds:
            return f"the worker's loop has stood still for {still:.0f} s"
        return None

    def why_not_ready(self) -> str | None:
        if self.phase is not Phase.RUNNING:
            return f"the worker is {self.phase}"
        if not self.backlog.broker_reachable:
            return "the broker is not reachable"
        return None if self.load.engine_available else "the engine is not available"
