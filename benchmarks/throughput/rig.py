"""One running vLLM that every design takes its turn on."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from weakref import WeakKeyDictionary

from benchmarks.throughput import stand_in
from clipmill.concurrency import gather
from clipmill.families import Layout
from clipmill.families.qwen3_vl import UNMARKED

VIDEO = Layout([{"type": "video"}], replacements=UNMARKED)


class Rig:
    """To a pipeline it is an engine that has already started, and that stays up afterwards."""

    def __init__(self, engine, model, *, random_weights):
        self.model = model
        self.resident = engine.resident
        self.capacity = engine.capacity
        self.check = engine.check
        self.numbers = itertools.count()
        self._random_weights = random_weights
        self._number_of = WeakKeyDictionary()
        self._threads = ThreadPoolExecutor(4)

    async def start(self):
        return self.model

    async def close(self):
        pass

    def admit(self, clip):
        return self.resident.admit(self._with_own_key(clip))

    async def generate(self, request):
        request = replace(request, clip=self._with_own_key(request.clip))
        if not self._random_weights:
            return await self.resident.generate(request)
        answer = await self.resident.generate(stand_in.with_usual_length(request, int(request.clip.key)))
        return stand_in.as_if_sensible(answer, request)

    def _with_own_key(self, clip):
        """The footage repeats, and no cache may serve one clip's work to another."""
        if clip not in self._number_of:
            self._number_of[clip] = next(self.numbers)
        return replace(clip, key=str(self._number_of[clip]))

    async def ask_rendered(self, head, clip, recipe, *, admitted):
        """Put the recipe's tasks to frames that are already rendered, and return the tokens used."""
        number = next(self.numbers)
        hashes = {kind: [f"{number}/{at}" for at in range(len(each))] for kind, each in head["mm_hashes"].items()}
        head, sender, tail = {**head, "mm_hashes": hashes}, self.resident.sender, self.resident.prompter.tail
        requests = [task.kind.request(task.text, clip) for task in recipe.tasks.values() if not task.reads]
        if self._random_weights:
            requests = [stand_in.with_usual_length(request, number) for request in requests]
        if admitted:
            async with sender.admit(head) as inside:
                answers = await gather(sender.ask(inside, tail(request), request) for request in requests)
        else:
            from clipmill.engines.vllm.renderer import with_tail

            answers = await gather(sender.send(with_tail(head, tail(request)), request) for request in requests)
        kinds = ("prompt_tokens", "cached_tokens", "completion_tokens")
        return {kind: sum(getattr(answer, kind) for answer in answers) for kind in kinds}

    async def render_by_vllm(self, frames, metadata, **options):
        """As with `renderer_num_workers=4`. Once a clip and with no hashing, which flatters the designs that use it."""
        prompter = self.resident.prompter
        prompt = {
            "prompt_token_ids": list(prompter.encode(prompter.head(VIDEO))),
            "multi_modal_data": {"video": [(frames, {**metadata, "do_sample_frames": False})]},
            "multi_modal_uuids": {"video": [f"render-{next(self.numbers)}"]},
            "mm_processor_kwargs": {"do_sample_frames": False, **options},
        }
        loop = asyncio.get_running_loop()
        return (await loop.run_in_executor(self._threads, self.resident.renderer.vllm.render_cmpl, [prompt]))[0]
