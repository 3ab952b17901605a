"""Settings of the worker process."""

from pydantic import Field

from clipmill.settings.section import Section


class WorkerSettings(Section):
    drain_seconds: float = Field(default=60, ge=0)
    """How long jobs in flight may take to finish after SIGTERM."""
    defer_seconds: float = Field(default=60, ge=0)
    """How long a job waits in the worker for a source that is down, before it is put back through Kafka."""
    published_recipes: bool = True
    """Whether a job may name a recipe that was published with `submit --recipe`. Built-in ones are always allowed."""
    recipe_wait_seconds: float = Field(default=30, ge=0)
    """How long a recipe that is not published yet is waited for, before its jobs become `unknown_recipe`."""


class HttpSettings(Section):
    host: str = "127.0.0.1"
    """The address of `/healthz`, `/readyz` and `/metrics`. The image and the chart set `0.0.0.0`."""
    port: int = Field(default=9400, ge=0, le=65535)
    """Their port; 0 takes a free one."""
