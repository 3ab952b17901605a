"""Share the GPUs between vLLM and the decoders that use NVDEC."""

import ctypes
import math

from clipmill.engines.vllm.arguments import MEMORY_SHARE
from clipmill.engines.vllm.cards import GpusUnknown, read_gpus
from clipmill.errors import ConfigError
from clipmill.settings import Settings
from clipmill.settings.sources import DecodeSettings
from clipmill.video.pool.cores import cpu_processes, granted_cores, processes_with_nvdec

_PROCESS_BYTES = 640 << 20
_MOST_OF_A_CARD = 0.06
_SMALLEST_CARD = 32 << 30  # a smaller one has no memory to spare
_MOST_PROCESSES = 7  # an H100 has as many NVDEC units
# These decode 1080p faster than an H100 labels it with an 8B model, so the GPUs' memory is better left to the engine.
_ENOUGH_ON_THE_CPU = 36
_MEMORY_ARGUMENTS = ("gpu_memory_utilization", "kv_cache_memory_bytes")


def share_gpus(settings: Settings) -> Settings:
    """Settle `decode.nvdec_processes`, and take their memory off vLLM's share, which it fills whatever else runs."""
    engine, processes = settings.engine, settings.decode.nvdec_processes
    # Whoever has sized vLLM's memory has left none for decoders, unless they have also asked for them.
    sized = any(name.replace("-", "_") in _MEMORY_ARGUMENTS for name in engine.args)
    if engine.kind != "vllm" or processes == 0 or sized or not (cards := _cards_with_nvdec()):
        return settings
    gpus = min(len(cards), engine.tensor_parallel_size)
    if processes is None:
        room = int(_MOST_OF_A_CARD * min(cards) / _PROCESS_BYTES) if min(cards) >= _SMALLEST_CARD else 0
        processes = min(_wanted(settings.decode), gpus * room)
    share = round(MEMORY_SHARE - math.ceil(processes / gpus) * _PROCESS_BYTES / min(cards), 3)
    if share <= 0:
        raise ConfigError(f"decode.nvdec_processes={processes} would leave vLLM no GPU memory; use fewer")
    return settings.model_copy(
        update={
            "engine": engine.model_copy(update={"args": {**engine.args, "gpu_memory_utilization": share}}),
            "decode": settings.decode.model_copy(update={"nvdec_processes": processes}),
        }
    )


def _wanted(decode: DecodeSettings) -> int:
    cores = granted_cores()
    if cpu_processes(decode, cores) >= _ENOUGH_ON_THE_CPU:
        return 0
    return max(0, min(_MOST_PROCESSES, processes_with_nvdec(cores) - 1))


def _cards_with_nvdec() -> list[int]:
    """The bytes of each. A container gets the driver's decoding library only if it asks for it."""
    try:
        ctypes.CDLL("libnvcuvid.so.1")
        gpus, _ = read_gpus()
    except (OSError, GpusUnknown):
        return []
    return [gpu.total_bytes for gpu in gpus]
