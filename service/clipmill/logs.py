"""Logs go to stderr: as JSON, or in colour on a terminal. No line carries a URL's credentials."""

import logging
import sys
from typing import Any, Literal

import structlog
from structlog.typing import EventDict, Processor

from clipmill.redact import redact_text

# These libraries log every connection and request at INFO.
_CHATTY = dict.fromkeys(("kafka", "httpx", "httpx2", "httpcore", "httpcore2"), logging.WARNING)
# This one warns whenever a busy machine keeps its thread waiting for a tenth of a second.
_CHATTY["kafka.net.selector"] = logging.ERROR


def _redact(_logger: Any, _method: str, event: EventDict) -> EventDict:
    return {key: redact_text(value) if isinstance(value, str) else value for key, value in event.items()}


def log_as_a_library() -> None:
    """Hand our logs to the program's own `logging`, unless it has set up structlog."""
    if not structlog.is_configured():
        renderer = structlog.processors.KeyValueRenderer(key_order=["event"])
        structlog.configure(
            processors=[
                structlog.contextvars.merge_contextvars,
                structlog.processors.format_exc_info,
                _redact,
                renderer,
            ],
            logger_factory=structlog.stdlib.LoggerFactory(),
        )


def configure_logs(level: str = "info", style: Literal["auto", "json", "console"] = "auto") -> None:
    """Send our logs and those of libraries through one formatter."""
    console = style == "console" or (style == "auto" and sys.stderr.isatty())
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback)
        if console
        else structlog.processors.JSONRenderer(ensure_ascii=False, default=lambda value: redact_text(str(value)))
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=shared,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, _redact, renderer],
        )
    )
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    for name, least in _CHATTY.items():
        logging.getLogger(name).setLevel(logging.INFO if level == "debug" else least)
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
    )
