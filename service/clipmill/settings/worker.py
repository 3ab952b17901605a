"""Settings of the worker process."""

from pydantic import Field

from clipmill.settings.section import Section


class WorkerSettings(Section):
    drain_seconds: float = Field(default=60, ge=0)
    """How long jobs in flight may take to finish after SIGTERM."""
    defer_seconds: float = Field(default=60, ge=0)
    """How long a job waits in the worker for a source that is down, before it is deferred to a Kafka topic."""
    published_recipes: bool = True
    """Whether a job may name a recipe that was published with `submit --recipe`. Built-in ones are always allowed."""
    recipe_wait_seconds: float = Field(default=30, ge=0)
    """How long a job waits for its recipe to be published, before it fails as `unknown_recipe`."""


class HttpSettings(Section):
    host: str = "127.0.0.1"
    """The address of `/healthz`, `/readyz` and `/metrics`. The image and the chart set `0.0.0.0`."""
    port: int = Field(default=9400, ge=0, le=65535)
    """The port of those routes; 0 takes a free one."""
