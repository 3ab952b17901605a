"""Whether a worker is alive and whether it is ready. Each verdict is the reason why not, or None."""

from clipmill.worker.status import Phase, WorkerStatus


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
