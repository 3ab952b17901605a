"""Turn requests into vLLM's inputs: a clip's frames once for all its tasks, and several clips at a time."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from PIL import Image

from clipmill.clip import Clip, Request
from clipmill.engines.per_clip import PerClip
from clipmill.engines.prompt import Prompter

_THREADS = 4


class Renderer:
    """vLLM's asynchronous renderer has one thread for all frames, so its blocking one is called from ours."""

    def __init__(self, llm: Any, prompter: Prompter) -> None:
        self._vllm = llm.renderer
        self._prompter = prompter
        # vLLM's processor cache is not thread-safe.
        cached = llm.model_config.multimodal_config.mm_processor_cache_gb > 0
        self._threads = ThreadPoolExecutor(1 if cached else _THREADS, "render")
        self._heads = PerClip(self.head, self._threads)

    async def render(self, request: Request) -> dict[str, Any]:
        head = await self._heads.of(request.clip) if request.clip else {"type": "token", "prompt_token_ids": []}
        return self.complete(head, request)

    def head(self, clip: Clip) -> dict[str, Any]:
        """The start of the prompt, up to the end of the frames. Blocks."""
        clip, layout = self._prompter.frames(clip)
        # Ids stand in for vLLM's hash of the pixels. Equal ids share the vision encoding and the prefix cache.
        if layout.video_metadata is None:
            frames: dict[str, Any] = {"image": [Image.fromarray(frame) for frame in clip.pixels]}
            ids = {"image": [f"{clip.key}/{index}" for index in range(len(clip.pixels))]}
        else:
            frames = {"video": [(clip.pixels, {**layout.video_metadata, "do_sample_frames": False})]}
            ids = {"video": [clip.key]}
        prompt = {
            "prompt_token_ids": list(self._prompter.encode(self._prompter.head(layout))),
            "multi_modal_data": frames,
            "multi_modal_uuids": ids,
            "mm_processor_kwargs": dict(layout.processor_options),
        }
        # With the cache, vLLM would leave out pixels that it believes an earlier, perhaps cancelled, request has sent.
        return dict(self._vllm.render_cmpl([prompt], skip_mm_cache=True)[0])

    def complete(self, head: dict[str, Any], request: Request) -> dict[str, Any]:
        ids = [*head["prompt_token_ids"], *self._prompter.tail(request)]
        return {**head, "prompt_token_ids": ids, "arrival_time": time.time()}

    def close(self) -> None:
        self._threads.shutdown(wait=False)
