"""Measure a design in its steady state: between two finished clips, after a warm-up."""

import asyncio
import statistics
import time
from collections import Counter, defaultdict
from contextlib import suppress

import psutil


class Meter:
    def __init__(self, warm_up, seconds, counts=dict):
        """`counts` gives the engine's running totals."""
        self._opens = time.monotonic() + warm_up
        self._counts = counts
        self._totals = []  # at the two ends of the window
        self._seconds = seconds
        self._finished = []  # when, within the window
        self._facts = defaultdict(list)  # of those clips, and of the machine meanwhile
        self._cpu = []  # at the two ends of the window
        self._closed = asyncio.Event()

    def count(self, clips):
        """Clips that have just finished, each as a dict of figures. A batch is counted in one call."""
        now = time.monotonic()
        if now < self._opens or self._closed.is_set():
            return
        if self._finished:  # those that open the window belong to the time before it
            for name, value in (fact for clip in clips for fact in clip.items()):
                self._facts[name].append(value)
        self._finished += [now] * len(clips)
        if now - self._finished[0] >= self._seconds:
            self._closed.set()
        if not self._cpu or self._closed.is_set():
            self._cpu.append(_cpu_seconds())
            self._totals.append(self._counts())

    async def measure(self, design, afterwards=None):
        """Run a design, which is a coroutine without an end, until the window closes and `afterwards` has returned."""
        running = asyncio.create_task(design)
        gpus = _Gpus()
        try:
            while not self._closed.is_set():
                if running.done():
                    running.result()
                if self._finished:
                    for name, value in (await asyncio.to_thread(lambda: gpus.now() | _memory())).items():
                        self._facts[name].append(value)
                await asyncio.sleep(0.25)
            return self._figures() | (await afterwards() if afterwards else {})
        finally:
            running.cancel()
            await asyncio.wait([running])

    def _figures(self):
        times, facts = self._finished, self._facts
        # Clips finish in waves, so the slope of their count is steadier than its two ends.
        rate = statistics.linear_regression(times, range(len(times))).slope
        cores = {role: (self._cpu[1][role] - self._cpu[0][role]) / (times[-1] - times[0]) for role in self._cpu[1]}
        return {
            "clips_per_second": rate,
            "clips": len(times),
            "cpu_seconds_per_clip": sum(cores.values()) / rate,
            "cores": cores,
            "engine": {name: total - self._totals[0][name] for name, total in self._totals[1].items()},
            "peak": {name: max(facts.pop(name, [0])) for name in ("host_gib", "gpu_gib")},
            "mean": {name: statistics.fmean(values) for name, values in facts.items()},
            "finished": [round(each - times[0], 2) for each in times],
        }


def _processes():
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def _cpu_seconds():
    """By role. Call it on the event loop's thread."""
    loop = time.thread_time()
    seconds = Counter(event_loop=loop, other_threads=time.process_time() - loop)
    for process in _processes()[1:]:
        with suppress(psutil.Error):
            seconds["engine" if "VLLM" in process.name() else "decoders"] += sum(process.cpu_times()[:4])
    return seconds


def _memory():
    """Resident sets added up, so shared pages count more than once."""
    total = 0
    for process in _processes():
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return {"host_gib": total / 2**30}


class _Gpus:
    def __init__(self):
        self._cards = []
        with suppress(Exception):  # no library, no driver or no card
            import pynvml

            pynvml.nvmlInit()
            self._nvml = pynvml
            self._cards = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]

    def now(self):
        if not self._cards:
            return {}
        nvml, cards = self._nvml, self._cards
        return {
            "gpu_busy": statistics.fmean(nvml.nvmlDeviceGetUtilizationRates(card).gpu for card in cards),
            "nvdec_busy": statistics.fmean(nvml.nvmlDeviceGetDecoderUtilization(card)[0] for card in cards),
            "gpu_gib": max(nvml.nvmlDeviceGetMemoryInfo(card).used for card in cards) / 2**30,
        }
