"""A pipeline with real decoders and a scripted engine."""

import asyncio

from clipmill.pipeline import Pipeline
from clipmill.settings import Settings


def pipeline_for(
    root, engine, recipe="economy", *, networks=(), sources=None, read_anything=False, models=None, **settings
):
    """It reads files under `root`, retries at once, and has no canary unless `settings` say otherwise."""
    roots = root if isinstance(root, list) else [root]
    sources = {"local_roots": roots, "allowed_networks": networks, **(sources or {})}
    pipeline = {"canary": False, "backoff_seconds": 0.01, "batch_wait_seconds": 0.01, **settings}
    named = {name: {"kind": "openai", "model": name} for name in models or ()}
    return Pipeline(
        Settings(recipe=recipe, sources=sources, decode={"processes": 1}, pipeline=pipeline, models=named),
        models=models,
        engine=engine,
        read_anything=read_anything,
    )


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.005)
