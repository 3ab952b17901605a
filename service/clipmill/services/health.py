"""Whether a worker is alive and whether it is ready. Each verdict is the reason why not, or None."""

import time
from collections.abc import Callable

from clipmill.services.endpoints import Probes
from clipmill.services.status import Phase, WorkerStatus
from clipmill.settings import Settings


def probes(settings: Settings, status: Callable[[], WorkerStatus]) -> Probes:
    # A loop that stands still for this long has lost its partitions.
    patience_seconds = settings.kafka.max_poll_interval_ms / 1000

    def healthz() -> tuple[bool, str]:
        reason = why_unhealthy(status(), time.monotonic(), patience_seconds)
        return reason is None, reason or "ok"

    def readyz() -> tuple[bool, str]:
        """A source that is down leaves the worker ready for the others, and is named on a line of its own."""
        reason = why_not_ready(current := status(), time.monotonic(), patience_seconds)
        outages = (f"waiting for {name}: {why}" for name, why in current.outages.items())
        return reason is None, "\n".join([reason or "ok", *outages])

    return {"/healthz": healthz, "/readyz": readyz}


def why_unhealthy(status: WorkerStatus, now: float, patience_seconds: float) -> str | None:
    """Only what a restart would mend: it costs a whole model load."""
    if status.phase is Phase.STOPPING:
        # A dead or stalled engine leads here, and closing such an engine may hang.
        return "the worker is stopping; its log says why"
    still = now - status.last_turn
    if status.phase in (Phase.RUNNING, Phase.DRAINING) and still > patience_seconds:
        return f"the worker's loop has stood still for {still:.0f} s"
    return None


def why_not_ready(status: WorkerStatus, now: float, patience_seconds: float) -> str | None:
    if status.phase is not Phase.RUNNING:
        return f"the worker is {status.phase}"
    if not status.backlog.broker_reachable:
        return "the broker is not reachable"
    if not status.load.engine_available:
        return "the engine is not available"
    return why_unhealthy(status, now, patience_seconds)
