"""The engine's scheduler, which here also counts. vLLM's figures leave out what it computes or encodes twice."""

from collections import Counter

from vllm.model_executor.models.vision import get_load_balance_assignment

from benchmarks.throughput import counts
from clipmill.engines.vllm.scheduler import AsyncHoldingScheduler, HoldingScheduler


def CountingScheduler(*arguments, vllm_config, **options):
    """vLLM calls this as it would a class."""
    base = AsyncHoldingScheduler if vllm_config.scheduler_config.async_scheduling else HoldingScheduler
    return type("Counting", (_Counting, base), {})(*arguments, vllm_config=vllm_config, **options)


class _Counting:
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._totals = counts.by_rank()[self.parallel_config.data_parallel_index]
        self._reached = Counter()  # the furthest token computed, of a clip's frames and of a request's own text
        self._encoded = set()
        self._preempted = 0

    def _preempt_request(self, *arguments, **options):
        self._preempted += 1
        return super()._preempt_request(*arguments, **options)

    def schedule(self, *arguments, **options):
        step = super().schedule(*arguments, **options)
        scheduled = {self.requests[name]: count for name, count in step.num_scheduled_tokens.items()}
        encoded = {
            self.requests[name].mm_features[at].identifier: self.requests[name].get_num_encoder_embeds(at)
            for name, inputs in step.scheduled_encoder_inputs.items()
            for at in inputs
        }
        # As vLLM spreads them over the GPUs, if each has a whole encoder. The others wait for the busiest.
        loads = get_load_balance_assignment([*encoded.values()], self.parallel_config.tensor_parallel_size)[2]
        figures = {
            "steps": bool(scheduled),
            "tokens": step.total_num_scheduled_tokens,
            "repeated_tokens": sum(self._repeated(request, count) for request, count in scheduled.items()),
            "preemptions": self._preempted,
            "clips_in_steps": len({request.mm_features[0].identifier for request in scheduled if request.mm_features}),
            "encoded_tokens": sum(encoded.values()),
            "first_encoded_tokens": sum(tokens for name, tokens in encoded.items() if name not in self._encoded),
            "encoder_steps": bool(encoded),
            "busiest_encoder_tokens": max(loads),
        }
        self._totals += [figures[name] for name in counts.NAMES]
        self._encoded.update(encoded)
        self._preempted = 0
        return step

    def _repeated(self, request, count):
        stop = request.num_computed_tokens
        start, repeated = stop - count, 0
        if request.mm_features:
            last = request.mm_features[-1]
            if start < (end := last.mm_position.offset + last.mm_position.length):
                repeated += self._reach(last.identifier, start, min(stop, end))
                start = min(stop, end)
        return repeated + self._reach(request.request_id, start, stop)

    def _reach(self, key, start, stop):
        reached = self._reached[key]
        self._reached[key] = max(reached, stop)
        return max(0, min(stop, reached) - start)
