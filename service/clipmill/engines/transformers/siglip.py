"""Embed frames and texts with SigLIP or CLIP."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModel

from clipmill.clip import Answer, Request, Role
from clipmill.engines.transformers.weights import load_with_processor
from clipmill.settings.engine import EngineSettings


class SiglipRunner:
    def __init__(self, settings: EngineSettings) -> None:
        self.model, self._weights, self._processor = load_with_processor(AutoModel, settings, Role.EMBED)
        self.batch_size = 2 if self._weights.device.type == "cpu" else 32

    def answer(self, requests: Sequence[Request]) -> list[Answer]:
        frames = [frame for request in requests if request.clip for frame in request.clip.pixels]
        with torch.inference_mode():
            seen = iter(self._of_frames(frames) if frames else ())
            vectors = [
                tuple(next(seen) for _ in request.clip.pixels) if request.clip else self._of_text(request.text)
                for request in requests
            ]
        return [Answer("", "stop", vectors=each) for each in vectors]

    def _of_frames(self, frames: Sequence[Any]) -> list[list[float]]:
        inputs = self._processor.image_processor(frames, input_data_format="channels_last", return_tensors="pt")
        return self._features(self._weights.get_image_features, inputs)

    def _of_text(self, text: str) -> tuple[list[float], ...]:
        """SigLIP was trained on lower case, and reads the last position, so its padding must be there."""
        length = self._weights.config.text_config.max_position_embeddings
        options = {"padding": "max_length", "truncation": True, "max_length": length, "split_special_tokens": True}
        inputs = self._processor.tokenizer([text.lower()], return_attention_mask=False, return_tensors="pt", **options)
        return tuple(self._features(self._weights.get_text_features, inputs))

    def _features(self, tower: Any, inputs: Any) -> list[list[float]]:
        weights = self._weights
        moved = {
            name: each.to(weights.device, weights.dtype if each.is_floating_point() else None)
            for name, each in inputs.items()
        }
        return list(tower(**moved).pooler_output.float().tolist())
