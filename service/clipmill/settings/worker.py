"""Settings of the worker process."""

from pydantic import Field

from clipmill.settings.section import Section


class WorkerSettings(Section):
    drain_seconds: float = Field(default=60, ge=0)
    """How long jobs in flight may take to finish after SIGTERM."""


class HttpSettings(Section):
    host: str = "127.0.0.1"
    """The address of `/healthz`, `/readyz` and `/metrics`. The image and the chart set `0.0.0.0`."""
    port: int = Field(default=9400, ge=0, le=65535)
    """Their port; 0 takes a free one."""
