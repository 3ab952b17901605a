"""Settings of batching, admission and retries."""

from pydantic import ByteSize, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from clipmill.settings.section import Section


class PipelineSettings(Section):
    batch_size: PositiveInt = 32
    """The most jobs in a micro-batch."""
    batch_wait_seconds: NonNegativeFloat = 0.05
    """How long a micro-batch waits to fill."""
    max_jobs: PositiveInt | None = None
    """The most jobs in flight. The default follows the engine's capacity and the number of decoders."""
    max_frame_bytes: ByteSize = Field(default=ByteSize(4 << 30), gt=0)
    """The most memory that decoded frames may hold, such as `4GiB`."""
    attempts: PositiveInt = 3
    """Tries for a decoder that crashes or times out, and for an internal error. An engine error gets twice as many."""
    source_attempts: PositiveInt = 6
    """Tries for a file that is unavailable while its source serves others."""
    give_up_seconds: NonNegativeFloat = 6 * 3600
    """How long jobs wait for a failing web host. They wait for a store, a root or a setting without limit."""
    max_unwitnessed_failures: PositiveInt = 30
    """How many jobs may be refused while their source, or the worker, has had no success. Later jobs wait."""
    backoff_seconds: PositiveFloat = 1.0
    """The first wait before a retry. It doubles each time, up to 30 times this."""
    canary: bool = True
    """Run a built-in clip at start-up and after a failure that could be the worker's own, and stop if it fails."""
    stall_seconds: PositiveFloat = 900
    """An engine that finishes nothing for this long, with requests waiting, has stalled."""
