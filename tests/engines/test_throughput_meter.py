import asyncio
from types import SimpleNamespace

import pytest

from benchmarks.throughput import meter as meter_module
from benchmarks.throughput.meter import Meter


@pytest.mark.parametrize("batch", [1, 32])
async def test_the_rate_leaves_out_a_faster_warm_up_whether_clips_finish_singly_or_in_batches(monkeypatch, batch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, thread_time=lambda: 0, process_time=lambda: clock.now)
    monkeypatch.setattr(meter_module, "time", clock)
    meter = Meter(warm_up=100, seconds=10)

    async def design():
        while clock.now < 200:
            clock.now += batch / (8 if clock.now < 90 else 2)
            meter.count([{"total": 3}] * batch)
        await asyncio.Event().wait()

    figures = await meter.measure(design())
    assert figures["clips_per_second"] == pytest.approx(2)
    assert figures["cores"]["other_threads"] == pytest.approx(1)
    assert figures["mean"] == {"total": 3}
