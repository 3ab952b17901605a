"""Keep the catalogue's metrics: counters follow the outcomes, and gauges are read at each scrape."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from clipmill.kafka.consumer.outcomes import Ending, FollowUp, is_deferral
from clipmill.schema.failure import Failure
from clipmill.services.catalogue import OK, Metric
from clipmill.services.status import WorkerStatus
from clipmill.video import fallback

_SECONDS = (0.01, 0.03, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 900)
_KINDS: dict[str, Callable[..., Any]] = {
    "counter": Counter,
    "gauge": Gauge,
    "histogram": partial(Histogram, buckets=_SECONDS),
}


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.registry.register(REGISTRY)  # vLLM's metrics, and those of the process
        # Every series exists from the start, or `increase` would miss its first event.
        self._series: dict[tuple[Metric, str | None], Any] = {}
        for metric in Metric:
            entry = metric.value
            if metric in _BY_NAME:
                continue
            labels = [entry.label] if entry.label else []
            family = _KINDS[entry.kind](metric.full_name, entry.meaning, labels, registry=self.registry)
            for value in entry.values or (None,):
                self._series[metric, value] = family.labels(value) if labels else family

    def count(self, outcome: Ending) -> None:
        while fallback.unreported:
            (way, reason), clips = fallback.unreported.popitem()
            self._add(Metric.NVDEC_FALLBACKS_TOTAL if way == "nvdec" else Metric.SEEK_FALLBACKS_TOTAL, reason, clips)
        if isinstance(outcome, Failure):
            self._add(Metric.OUTCOMES_TOTAL, outcome.error.code)
            return
        if is_deferral(outcome):
            self._add(Metric.DEFERRED_TOTAL)
            return
        self._add(Metric.OUTCOMES_TOTAL, OK)
        if isinstance(outcome, FollowUp):
            self._add(Metric.SHOTS_TOTAL, amount=len(outcome.jobs))
            return
        details = outcome.details
        if details.skipped:
            self._add(Metric.SKIPPED_TOTAL, details.skipped)
        for flag in details.flags:
            self._add(Metric.FLAGS_TOTAL, flag)
        for name, tokens in details.usage.items():
            self._add(Metric.TOKENS_TOTAL, name.removesuffix("_tokens"), tokens)
        for stage, seconds in details.timings.items():
            if series := self._series.get((Metric.STAGE_SECONDS, stage)):
                series.observe(seconds)

    def set(self, metric: Metric, value: float) -> None:
        self._series[metric, None].set(value)

    def follow(self, status: Callable[[], WorkerStatus]) -> None:
        """Read the gauges that a worker's status holds from it, at each scrape."""

        def read(metric: Metric, label: str | None) -> float:
            return _READINGS[metric](status(), label)

        self.registry.register(_ByName(status))
        for (metric, label), series in self._series.items():
            if metric in _READINGS:
                series.set_function(partial(read, metric, label))

    def _add(self, metric: Metric, label: str | None = None, amount: float = 1) -> None:
        if series := self._series.get((metric, label)):
            series.inc(amount)


@dataclass(eq=False)
class _ByName(Collector):
    """The metrics whose series are not known in advance."""

    status: Callable[[], WorkerStatus]

    def collect(self) -> Iterator[CounterMetricFamily | GaugeMetricFamily]:
        status = self.status()
        for metric, read in _BY_NAME.items():
            kind = CounterMetricFamily if metric.value.kind == "counter" else GaugeMetricFamily
            family = kind(metric.full_name, metric.value.meaning, labels=[metric.value.label or ""])
            for name, value in read(status).items():
                family.add_metric([name], value)
            yield family


def _age(timestamp_ms: int | None) -> float:
    return 0 if timestamp_ms is None else max(0, time.time() - timestamp_ms / 1000)


_BY_NAME: dict[Metric, Callable[[WorkerStatus], Mapping[str, float]]] = {
    Metric.WAITING_FOR: lambda status: dict.fromkeys(status.outages, 1),
    Metric.MODEL_AVAILABLE: lambda status: {name: each.available for name, each in status.load.models.items()},
    Metric.MODEL_TOKENS_TOTAL: lambda status: {name: each.tokens for name, each in status.load.models.items()},
}
_READINGS: dict[Metric, Callable[[WorkerStatus, Any], float]] = {
    Metric.JOBS_IN_FLIGHT: lambda status, step: status.load.jobs[step],
    Metric.FRAME_BYTES: lambda status, _: status.load.frame_bytes,
    Metric.PHASE: lambda status, phase: status.phase == phase,
    Metric.BROKER_REACHABLE: lambda status, _: status.backlog.broker_reachable,
    Metric.ENGINE_AVAILABLE: lambda status, _: status.load.engine_available,
    Metric.STORES_DOWN: lambda status, _: status.load.stores_down,
    Metric.PARTITIONS: lambda status, _: status.backlog.partitions,
    Metric.LAG_OFFSETS: lambda status, _: status.backlog.lag,
    Metric.OLDEST_PENDING_SECONDS: lambda status, _: status.backlog.oldest_pending_seconds,
    Metric.BACKLOG_AGE_SECONDS: lambda status, _: _age(status.backlog.oldest_timestamp_ms),
}
