"""A pipeline with real decoders and a scripted engine."""

import asyncio

from clipmill.pipeline import Pipeline
from clipmill.settings import Settings


def pipeline_for(root, engine, recipe="economy", *, networks=(), **settings):
    """It reads files under `root`, retries at once, and has no canary unless `settings` say otherwise."""
    sources = {"local_roots": root if isinstance(root, list) else [root], "allowed_networks": networks}
    pipeline = {"canary": False, "backoff_seconds": 0.01, "batch_wait_seconds": 0.01, **settings}
    return Pipeline(Settings(recipe=recipe, sources=sources, decode={"processes": 1}, pipeline=pipeline), engine=engine)


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.005)
