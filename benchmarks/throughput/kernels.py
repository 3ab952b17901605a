"""Which kernels a GPU spends its time on. vLLM takes `Recorder` as its `worker_extension_cls`."""

import asyncio
import re
import time
from collections import Counter

RECORDER = f"{__name__}.Recorder"
# The first pattern that is found in a kernel's name gives its kind.
_KINDS = {
    "experts": r"moe|expert",
    "linear attention": r"delta_rule|chunk_|causal_conv|recompute_w_u|merge_\d+x\d+|l2norm|gdn|post_conv",
    "attention": r"flash|attn",
    "other matrix products": r"gemm|nvjet|cutlass|conv",
    "copies": r"Mem(cpy|set)",
}


class Recorder:
    def start_recording(self):
        from torch.profiler import ProfilerActivity, profile

        self._recording = profile(activities=[ProfilerActivity.CUDA])
        self._recording.start()
        self._recording_began = time.monotonic()

    def stop_recording(self):
        """Each kernel's share of the time that has passed."""
        import torch

        torch.cuda.synchronize()
        seconds, shares = time.monotonic() - self._recording_began, Counter()
        self._recording.stop()
        for event in self._recording.profiler.kineto_results.events():
            if event.device_type() == torch.profiler.DeviceType.CUDA:
                shares[event.name()] += event.duration_ns() / 1e9 / seconds
        return dict(shares)


async def record(llm, seconds):
    await llm.collective_rpc("start_recording")
    await asyncio.sleep(seconds)
    return (await llm.collective_rpc("stop_recording"))[0]


def describe(shares):
    kinds = Counter()
    for name, share in shares.items():
        kinds[next((kind for kind, pattern in _KINDS.items() if re.search(pattern, name)), "the rest")] += share
    return ", ".join(f"{kind} {share:.0%}" for kind, share in kinds.most_common())
