"""What a sink tells Prometheus."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge


class SinkMetrics:
    def __init__(self, unwritten_seconds: Callable[[], float]) -> None:
        self.registry = CollectorRegistry()

        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"clipmill_sink_{name}", meaning, registry=self.registry)

        self.results = counter("results", "Results written.")
        self.files = counter("files", "Files written.")
        self.retries = counter("retries", "Tries that failed because of the store or the broker.")
        self.lost = counter("lost_offsets", "Offsets that retention deleted before the sink had read them.")
        meaning = "How long ago the sink read the oldest result that it has not written."
        Gauge("clipmill_sink_unwritten_seconds", meaning, registry=self.registry).set_function(unwritten_seconds)
