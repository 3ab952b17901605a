"""Follow one worker's memory through a soak, and draw it."""

from contextlib import suppress
from statistics import median

import psutil

_COLOURS = {"worker MiB": "#1f77b4", "decoders MiB": "#ff7f0e", "open files": "#2ca02c"}
# Open files include idle connections, which come and go.
_SLACK = {"worker MiB": 8, "decoders MiB": 8, "open files": 64}
# Until then, caches and the allocator's arenas are still filling.
_WARM_JOBS = 20_000


class MemoryLog:
    def __init__(self, worker):
        self._worker = worker
        self._jobs, self._series = [], {name: [] for name in _COLOURS}

    def sample(self, jobs_done):
        with suppress(psutil.Error):
            worker = self._worker
            decoders = sum(child.memory_info().rss for child in worker.children())
            values = (worker.memory_info().rss >> 20, decoders >> 20, worker.num_fds())
            self._jobs.append(jobs_done)
            for series, value in zip(self._series.values(), values, strict=True):
                series.append(value)

    def _quarters(self):
        cuts = [len(self._jobs) * quarter // 4 for quarter in range(5)]
        return {
            name: [median(series[cuts[at] : cuts[at + 1]] or [0]) for at in range(4)]
            for name, series in self._series.items()
        }

    def grows(self):
        """Whether a last quarter is over the second by more than its slack. None if the run is too short to say."""
        if max(self._jobs, default=0) < 4 * _WARM_JOBS:
            return None
        return any(last - second > _SLACK[name] for name, (_, second, _, last) in self._quarters().items())

    def report(self, chart):
        """Write the chart, and return each series' median by quarter."""
        jobs, top = max([1, *self._jobs]), 1.1 * max([1, *(v for series in self._series.values() for v in series)])
        parts = [f'<text x="350" y="335" text-anchor="middle">jobs done by all workers, 0 to {jobs:,}</text>']
        for value in range(0, int(top), 50):
            y = 310 - 280 * value / top
            parts.append(f'<path d="M50 {y:.0f}H650" stroke="#ddd"/><text x="15" y="{y + 4:.0f}">{value}</text>')
        for place, (name, series) in enumerate(self._series.items()):
            pairs = zip(self._jobs, series, strict=True)
            points = " ".join(f"{50 + 600 * done / jobs:.0f},{310 - 280 * value / top:.1f}" for done, value in pairs)
            parts.append(f'<polyline points="{points}" fill="none" stroke="{_COLOURS[name]}"/>')
            parts.append(f'<text x="{50 + 130 * place}" y="18" fill="{_COLOURS[name]}">{name}</text>')
        chart.write_text(
            '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 670 345" font-family="sans-serif" font-size="13">'
            f'<rect width="670" height="345" fill="white"/>{"".join(parts)}</svg>\n'
        )
        return self._quarters()
