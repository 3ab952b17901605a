"""Learn what the machine and the installed build offer, without importing torch or vLLM."""

import importlib.metadata
import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from clipmill.engines.vllm.cards import Capability

# CUDA 13 dropped all that is older.
TURING = (7, 5)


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


def vllm_version() -> tuple[int, ...]:
    """Its first two numbers, or none if it is not installed."""
    try:
        return tuple(map(int, re.findall(r"\d+", importlib.metadata.version("vllm"))[:2]))
    except importlib.metadata.PackageNotFoundError:
        return ()


def build_drives(capability: Capability, cuda: int) -> bool:
    """Whether the installed torch has kernels for such a card. Only for an old card under CUDA 12 is torch asked."""
    if capability >= TURING or cuda >= 13:
        return capability >= TURING
    question = "import torch; print(torch._C._cuda_getArchFlags())"
    flags = subprocess.run([sys.executable, "-c", question], capture_output=True, text=True, check=False).stdout
    built = [divmod(int(number), 10) for number in re.findall(r"sm_(\d+)", flags)]
    return not built or any(major == capability[0] and minor <= capability[1] for major, minor in built)


def free_shared_memory() -> int | None:
    try:
        return shutil.disk_usage("/dev/shm").free
    except OSError:
        return None
