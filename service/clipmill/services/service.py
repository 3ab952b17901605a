"""Run a worker, a splitter or a sink as a process's whole job: its signals, its health server and its exit status."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

import structlog

from clipmill.errors import EngineDead
from clipmill.services.health import Service, health_server
from clipmill.settings.worker import HttpSettings

log = structlog.get_logger()


def serve(service: Service, run: Callable[[], Awaitable[bool]], http: HttpSettings | None) -> int:
    """Run until SIGTERM or SIGINT. The exit status is 0, or 1 if `run` returns False or the engine dies.

    Raises a ClipmillError for a mistake in the settings or the surroundings.
    """

    async def run_until_signal() -> bool:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, service.stop)
        return await run()

    try:
        with health_server(http, service) if http else nullcontext():
            return 0 if asyncio.run(run_until_signal()) else 1
    except EngineDead as error:
        log.error("the engine is dead; unfinished jobs stay pending", error=str(error))
        return 1
