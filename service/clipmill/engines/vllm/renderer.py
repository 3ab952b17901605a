"""Turn requests into vLLM's inputs: a clip's frames once for all its tasks, and several clips at a time."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from PIL import Image
from vllm.renderers import renderer_from_config

from clipmill.clip import Clip
from clipmill.engines.per_clip import PerClip
from clipmill.engines.prompt import Prompter

Prompt = dict[str, Any]

_THREADS = 4
_LARGEST_PADDED_BLOCK = 32


class Renderer:
    """vLLM's asynchronous renderer has one thread for all frames, so its blocking one is called from ours."""

    def __init__(self, config: Any, prompter: Prompter) -> None:
        # The engine core has started with its cache of pixels. One on this side would not be thread-safe, and would
        # leave out pixels that it believes an earlier, perhaps cancelled, request has sent.
        config.model_config.multimodal_config.mm_processor_cache_gb = 0
        self._vllm = renderer_from_config(config)
        self._block: int = config.cache_config.block_size
        self._prompter = prompter
        self._threads = ThreadPoolExecutor(_THREADS, "render")
        self._heads = PerClip(self.head, self._threads)

    async def render(self, clip: Clip) -> Prompt:
        head = await self._heads.of(clip)
        if not clip.revisited or self._block > _LARGEST_PADDED_BLOCK:
            return head
        # The prefix cache holds whole blocks. If the last frame shared one with the question, a later question would
        # need those few tokens again, and vLLM would encode the whole video for them.
        return with_tail(head, self._prompter.encode("\n")[-1:] * (-len(head["prompt_token_ids"]) % self._block))

    def head(self, clip: Clip) -> Prompt:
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
        return dict(self._vllm.render_cmpl([prompt])[0])

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        self._vllm.shutdown()


def with_tail(head: Prompt | None, tail: tuple[int, ...]) -> Prompt:
    head = head or {"type": "token", "prompt_token_ids": []}
    return {**head, "prompt_token_ids": [*head["prompt_token_ids"], *tail], "arrival_time": time.time()}
