"""Run a worker as a process's whole job."""

import asyncio
import signal

import structlog

from clipmill.engines import Engine
from clipmill.errors import EngineDead
from clipmill.settings import Settings
from clipmill.worker.worker import Worker

log = structlog.get_logger()


def run_worker(settings: Settings, *, engine: Engine | None = None) -> int:
    """Serve until SIGTERM or SIGINT, and return the exit status: 0, or 1 if the engine died.

    Raises a ClipmillError for a mistake in the settings or the surroundings.
    """
    try:
        asyncio.run(_serve(settings, engine))
    except EngineDead as error:
        log.error("the engine is dead; unfinished jobs stay pending", error=str(error))
        return 1
    return 0


async def _serve(settings: Settings, engine: Engine | None) -> None:
    worker = Worker(settings, engine=engine)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, worker.stop)
    await worker.run()
