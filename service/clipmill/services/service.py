"""Run a worker as a process's whole job."""

import asyncio
import signal
from functools import partial

import structlog

from clipmill.engines import Engine
from clipmill.errors import EngineDead
from clipmill.pipeline.gpus import share_gpus
from clipmill.recipes import load_recipe
from clipmill.services.catalogue import Metric
from clipmill.services.endpoints import endpoints
from clipmill.services.handler import Handler
from clipmill.services.health import probes
from clipmill.services.labelling import Labelling
from clipmill.services.metrics import Metrics
from clipmill.services.retention import follow_retention
from clipmill.services.worker import Worker
from clipmill.settings import Settings
from clipmill.settings.kafka import KafkaSettings
from clipmill.video import DecoderPool

log = structlog.get_logger()


def run_worker(settings: Settings, *, engine: Engine | None = None) -> int:
    """Serve until SIGTERM or SIGINT, and return the exit status: 0, or 1 if the engine died.

    Raises a ClipmillError for a mistake in the settings or the surroundings.
    """
    recipe = load_recipe(settings.recipe)
    settings = share_gpus(settings, recipe)
    return serve(settings, Labelling(settings, recipe, engine))


def serve(settings: Settings, handler: Handler) -> int:
    metrics = Metrics()
    worker = Worker(settings, handler, metrics.count)
    metrics.follow(worker.status)
    metrics.set(Metric.DECODERS, DecoderPool(settings.sources, settings.decode).processes)
    try:
        with endpoints(settings.http, probes(settings, worker.status), metrics.registry):
            asyncio.run(_run(handler.kafka, worker, metrics))
    except EngineDead as error:
        log.error("the engine is dead; unfinished jobs stay pending", error=str(error))
        return 1
    return 0


async def _run(kafka: KafkaSettings, worker: Worker, metrics: Metrics) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, worker.stop)
    retention = asyncio.create_task(follow_retention(kafka, partial(metrics.set, Metric.RETENTION_SECONDS)))
    try:
        await worker.run()
    finally:
        retention.cancel()
