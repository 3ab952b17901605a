"""Turn requests into vLLM's inputs: a clip's frames once for all its tasks, and several clips at a time."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from PIL import Image
from vllm.renderers import renderer_from_config

from clipmill.clip import Clip
from clipmill.engines.per_clip import PerClip
from clipmill.engines.prompt import Prompter
from clipmill.engines.vllm.encoder import EncoderPlan
from clipmill.families.qwen3_vl import VIDEO_PAD

Prompt = dict[str, Any]

_THREADS = 4


class Renderer:
    """vLLM's asynchronous renderer has one thread for all frames, so its blocking one is called from ours."""

    def __init__(self, config: Any, prompter: Prompter, encoder: EncoderPlan) -> None:
        # The engine core has started with its cache of pixels. One on this side would not be thread-safe, and would
        # leave out pixels that it believes an earlier, perhaps cancelled, request has sent.
        config.model_config.multimodal_config.mm_processor_cache_gb = 0
        self.vllm = renderer_from_config(config)
        self._encoder = encoder
        self._prompter = prompter
        self._threads = ThreadPoolExecutor(_THREADS, "render")
        self._heads = PerClip(self.head, self._threads)

    async def render(self, clip: Clip) -> Prompt:
        return await self._heads.of(clip)

    def head(self, clip: Clip) -> Prompt:
        """The start of the prompt, up to the end of the frames. Blocks."""
        clip, layout = self._prompter.frames(clip)
        text = self._prompter.head(layout)
        # Ids stand in for vLLM's hash of the pixels. Equal ids share the vision encoding and the prefix cache.
        if (metadata := layout.video_metadata) is None:
            frames: dict[str, Any] = {"image": [Image.fromarray(frame) for frame in clip.pixels]}
            ids = {"image": [f"{clip.key}/{index}" for index in range(len(clip.pixels))]}
        else:
            group = self._prompter.model.family.group
            pairs = self._encoder.parts(len(clip.pixels) // group, revisited=clip.revisited)
            parts = [slice(group * part.start, group * part.stop) for part in pairs]
            timing = {**metadata, "do_sample_frames": False}
            videos = [(clip.pixels[at], {**timing, "frames_indices": timing["frames_indices"][at]}) for at in parts]
            frames, ids = {"video": videos}, {"video": [f"{clip.key}/{at.start}-{at.stop}" for at in parts]}
            text = text.replace(VIDEO_PAD, VIDEO_PAD * len(parts))
        prompt = {
            "prompt_token_ids": list(self._prompter.encode(text)),
            "multi_modal_data": frames,
            "multi_modal_uuids": ids,
            "mm_processor_kwargs": dict(layout.processor_options),
        }
        return dict(self.vllm.render_cmpl([prompt])[0])

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        self.vllm.shutdown()


def with_tail(head: Prompt | None, tail: tuple[int, ...]) -> Prompt:
    head = head or {"type": "token", "prompt_token_ids": []}
    return {**head, "prompt_token_ids": [*head["prompt_token_ids"], *tail], "arrival_time": time.time()}
