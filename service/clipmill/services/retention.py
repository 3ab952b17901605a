"""Follow the jobs topic's retention, which an operator may change while the worker runs."""

import asyncio
import math
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import structlog

from clipmill.concurrency import in_background
from clipmill.errors import ClipmillError
from clipmill.kafka import describe_topic
from clipmill.settings.kafka import KafkaSettings

_EVERY_SECONDS = 300

log = structlog.get_logger()


async def follow_retention(settings: KafkaSettings, report: Callable[[float], None]) -> NoReturn:
    """Reports seconds: infinity for ever, and NaN until the broker has told."""
    report(math.nan)
    while True:
        try:
            topic = await in_background(partial(describe_topic, settings, settings.jobs_topic))
        except ClipmillError as error:
            log.debug("the jobs topic's retention was not read", error=str(error))
        else:
            milliseconds = float(topic.config.get("retention.ms", math.nan))
            report(math.inf if milliseconds < 0 else milliseconds / 1000)
        await asyncio.sleep(_EVERY_SECONDS)
