"""Every metric of clipmill's own. The exporter and docs/reference/metrics.md are both made from this."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from clipmill.clip import Flag
from clipmill.errors import Code
from clipmill.pipeline.progress import Step
from clipmill.schema.result import Measurements
from clipmill.services.status import Phase
from clipmill.video.fallback import Reason

OK = "ok"
_RULES = tuple(name for name in Measurements.model_fields if name != "hash")


@dataclass(frozen=True)
class Entry:
    kind: Literal["counter", "gauge", "histogram"]
    meaning: str
    label: str | None = None
    values: tuple[str, ...] = ()
    """All that the label can be. No other value is ever exported, unless none is listed."""


class Metric(Enum):
    OUTCOMES_TOTAL = Entry(
        "counter", "Committed outcomes: `ok` is a result, the rest dead letters.", "code", (OK, *Code)
    )
    DEFERRED_TOTAL = Entry("counter", "Jobs that were put back through Kafka, to wait out an outage.")
    SKIPPED_TOTAL = Entry("counter", "Results that a recipe's `skip` rule ended before the engine.", "rule", _RULES)
    SHOTS_TOTAL = Entry("counter", "Jobs that a splitter has made of videos.")
    FLAGS_TOTAL = Entry("counter", "Results that carry a flag.", "flag", (*Flag,))
    TOKENS_TOTAL = Entry(
        "counter",
        "The tokens of results. `cached` is the part of `prompt` that hit the prefix cache.",
        "kind",
        ("prompt", "cached", "completion"),
    )
    SEEK_FALLBACKS_TOTAL = Entry(
        "counter", "Clips decoded from the video's start, since seeking might give wrong frames.", "reason", (*Reason,)
    )
    NVDEC_FALLBACKS_TOTAL = Entry(
        "counter", "Clips that were tried on NVDEC and left to the CPU.", "reason", (*Reason,)
    )
    STAGE_SECONDS = Entry(
        "histogram",
        "A result's time in each stage. `render` is summed over its requests, which spend it within `engine`.",
        "stage",
        ("queue", "fetch", "decode", "render", "engine", "total"),
    )
    JOBS_IN_FLIGHT = Entry("gauge", "Jobs at each step. `decoding` includes the wait for a decoder.", "step", (*Step,))
    FRAME_BYTES = Entry("gauge", "Memory that decoded frames hold or have reserved.")
    DECODERS = Entry("gauge", "Decoder processes.")
    PHASE = Entry("gauge", "1 for the phase that the worker is in.", "phase", (*Phase,))
    BROKER_REACHABLE = Entry("gauge", "1 while the group's coordinator answers and commits succeed.")
    ENGINE_AVAILABLE = Entry("gauge", "1 while the engine answers.")
    MODEL_AVAILABLE = Entry("gauge", "1 for each model that answers: `engine`, and those of `models`.", "model")
    MODEL_TOKENS_TOTAL = Entry("counter", "The tokens of each model's prompts and answers.", "model")
    STORES_DOWN = Entry("gauge", "Buckets and local folders whose jobs wait because their store or root is down.")
    WAITING_FOR = Entry(
        "gauge", "1 for each thing that jobs wait for, such as a store, a host or the engine; 20 at most.", "source"
    )
    PARTITIONS = Entry("gauge", "Partitions of the jobs topic that this worker owns.")
    LAG_OFFSETS = Entry("gauge", "Unfinished offsets of this worker's partitions. Transaction markers count.")
    OLDEST_PENDING_SECONDS = Entry("gauge", "How long this worker has been running its oldest job.")
    BACKLOG_AGE_SECONDS = Entry("gauge", "The age of this worker's oldest unfinished job, by its Kafka timestamp.")
    RETENTION_SECONDS = Entry("gauge", "The jobs topic's `retention.ms`: +Inf for ever, NaN while it is unknown.")

    @property
    def full_name(self) -> str:
        return f"clipmill_{self.name.lower()}"
