"""How much of each GPU's memory vLLM may take."""

import math

from clipmill.settings.engine import EngineSettings

# vLLM's own 0.92 leaves little: encoding a full batch of frames takes some GiB more than it reckons with.
SHARE = 0.9
_NVDEC_PROCESS_BYTES = 700 << 20


def leaving_room_for_nvdec(settings: EngineSettings, processes: int) -> EngineSettings:
    """vLLM takes its share whatever else is on the card, so the decoders' memory comes off that share."""
    if settings.kind != "vllm" or not processes or not (cards := _card_bytes()):
        return settings
    taken = math.ceil(processes / min(len(cards), settings.tensor_parallel_size)) * _NVDEC_PROCESS_BYTES
    share = round(SHARE - taken / min(cards), 3)
    return settings.model_copy(update={"args": {"gpu_memory_utilization": share, **settings.args}})


def _card_bytes() -> list[int]:
    import pynvml

    try:
        pynvml.nvmlInit()
        cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [pynvml.nvmlDeviceGetMemoryInfo(card).total for card in cards]
    except pynvml.NVMLError:
        return []
