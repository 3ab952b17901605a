"""A stand-in for the NVIDIA driver's library."""

from types import SimpleNamespace

from clipmill.doctor.finding import GIB

H100 = ("NVIDIA H100 80GB HBM3", (9, 0), 80)
V100 = ("Tesla V100-SXM2-32GB", (7, 0), 32)
T4 = ("Tesla T4", (7, 5), 15)


class NVMLError(Exception):
    pass


def nvml(cards, driver, free_share):
    def start():
        if not cards:
            raise NVMLError("NVML Shared Library Not Found")

    return SimpleNamespace(
        NVMLError=NVMLError,
        nvmlInit=start,
        nvmlShutdown=lambda: None,
        nvmlSystemGetCudaDriverVersion=lambda: driver,
        nvmlDeviceGetCount=lambda: len(cards),
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetName=lambda index: cards[index][0],
        nvmlDeviceGetUUID=lambda index: f"GPU-{index}a5f",
        nvmlDeviceGetCudaComputeCapability=lambda index: cards[index][1],
        nvmlDeviceGetMemoryInfo=lambda index: SimpleNamespace(
            total=cards[index][2] * GIB, free=cards[index][2] * GIB * free_share
        ),
    )
