"""The GPUs that vLLM would see, learnt without importing it or torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Capability = tuple[int, int]


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    capability: Capability
    total_bytes: int
    free_bytes: int


class GpusUnknown(Exception):
    """There may be GPUs, but they cannot be looked at."""


def read_gpus() -> tuple[list[Gpu], int | None]:
    """The visible GPUs, and the newest major version of CUDA that their driver runs. Raises GpusUnknown."""
    try:
        import pynvml
    except ImportError:
        raise GpusUnknown("nvidia-ml-py is not installed") from None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return [], None  # vLLM finds its GPUs in the same way.
    try:
        gpus = [_gpu(pynvml, index) for index in range(pynvml.nvmlDeviceGetCount())]
        return visible(gpus, os.environ.get("CUDA_VISIBLE_DEVICES")), pynvml.nvmlSystemGetCudaDriverVersion() // 1000
    except pynvml.NVMLError as error:
        raise GpusUnknown(f"the driver answered: {error}") from None
    finally:
        pynvml.nvmlShutdown()


def _gpu(nvml: Any, index: int) -> Gpu:
    card = nvml.nvmlDeviceGetHandleByIndex(index)
    memory = nvml.nvmlDeviceGetMemoryInfo(card)
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(card)
    return Gpu(nvml.nvmlDeviceGetName(card), nvml.nvmlDeviceGetUUID(card), (major, minor), memory.total, memory.free)


def visible(gpus: Sequence[Gpu], choice: str | None) -> list[Gpu]:
    """As CUDA reads CUDA_VISIBLE_DEVICES: numbers or the starts of UUIDs, up to the first that names no card."""
    if choice is None:
        return [*gpus]
    chosen = []
    for word in map(str.strip, choice.split(",")):
        if word.startswith("MIG-"):
            raise GpusUnknown("CUDA_VISIBLE_DEVICES names a MIG slice")
        named = [gpu for index, gpu in enumerate(gpus) if word == str(index) or (word and gpu.uuid.startswith(word))]
        if not named:
            break
        chosen.append(named[0])
    return chosen
