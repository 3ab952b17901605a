"""Learn what the machine and the installed build offer, without importing torch or vLLM."""

import importlib.metadata
import os
import re
import runpy
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

Capability = tuple[int, int]

# CUDA 13 dropped all that is older.
TURING = (7, 5)


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    capability: Capability
    total_bytes: int
    free_bytes: int


class GpusUnknown(Exception):
    """There may be GPUs, but they cannot be looked at."""


def cuda_of_build() -> int | None:
    """The major version of CUDA that vLLM will run on; None for the CPU or another maker's accelerator."""
    with suppress(importlib.metadata.PackageNotFoundError):
        if "cpu" in importlib.metadata.version("vllm"):
            return None
    torch = find_spec("torch")
    if os.environ.get("VLLM_TARGET_DEVICE", "").lower() == "cpu" or torch is None or torch.origin is None:
        return None
    cuda = runpy.run_path(str(Path(torch.origin).with_name("version.py"))).get("cuda")
    return int(cuda.split(".")[0]) if cuda else None


def build_drives(capability: Capability, cuda: int) -> bool:
    """Whether the installed torch has kernels for such a card. Only for an old card under CUDA 12 is torch asked."""
    if capability >= TURING or cuda >= 13:
        return capability >= TURING
    question = "import torch; print(torch._C._cuda_getArchFlags())"
    flags = subprocess.run([sys.executable, "-c", question], capture_output=True, text=True, check=False).stdout
    built = [divmod(int(number), 10) for number in re.findall(r"sm_(\d+)", flags)]
    return not built or any(major == capability[0] and minor <= capability[1] for major, minor in built)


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


def free_shared_memory() -> int | None:
    try:
        return shutil.disk_usage("/dev/shm").free
    except OSError:
        return None
