"""The blocking half of the `transformers` engine: load the model, and run it a token at a time."""

import inspect
import json
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import llguidance.hf
import torch
from llguidance import LLMatcher
from transformers import AutoModelForImageTextToText

from clipmill.clip import Answer, Clip, Request
from clipmill.engines.prompt import Prompter
from clipmill.engines.protocol import rejected, uncompilable
from clipmill.engines.tokens import alternatives, decode
from clipmill.engines.transformers.sampler import Sampler
from clipmill.engines.transformers.weights import load_weights
from clipmill.settings.engine import EngineSettings


@dataclass(frozen=True)
class _Head:
    """The model's state after a clip's frames, kept for the clip's next task."""

    key: str
    ids: list[int]
    cache: Any
    rope_deltas: Any


class TransformersRunner:
    def __init__(self, settings: EngineSettings) -> None:
        self.prompter = Prompter(settings)
        self.model = self.prompter.model
        self._model = load_weights(AutoModelForImageTextToText, settings)
        tokenizer = self.prompter.processor.tokenizer
        ends = self._model.generation_config.eos_token_id
        self._ends = ends if isinstance(ends, list) else [tokenizer.eos_token_id if ends is None else ends]
        self._vocabulary: int = self._model.config.get_text_config().vocab_size
        self._grammar_tokenizer = llguidance.hf.from_tokenizer(tokenizer, self._vocabulary, self._ends[0])
        self._head: _Head | None = None
        # transformers has renamed this, and a model takes a name that it does not know without a word.
        self._cache_name = (
            "cache" if "cache" in inspect.signature(self._model.forward).parameters else "past_key_values"
        )

    def answer(self, request: Request, abandoned: Callable[[], bool]) -> Answer:
        if not all(0 <= token < self._vocabulary for token in request.generation.logit_bias):
            raise rejected(f"logit_bias names a token outside the vocabulary of {self._vocabulary}")
        grammar = self._grammar(request)
        with torch.inference_mode():
            began = time.monotonic()
            kept = self._head if self._head and request.clip and self._head.key == request.clip.key else None
            inputs = self.prompter.process(request.clip) if request.clip and not kept else None
            tail = list(self.prompter.tail(request))
            prompt = (kept.ids if kept else inputs["input_ids"][0].tolist() if inputs else []) + tail
            render_seconds = time.monotonic() - began
            self.prompter.check_fits(len(prompt), request)

            cache = self._after_frames(request.clip, kept, inputs)
            sampler = Sampler(request.generation, prompt, self._ends, grammar, request.top_logprobs)
            while not (sampler.finished or abandoned()):
                ids = torch.tensor([sampler.ids[-1:] or tail], device=self._model.device)
                output = self._model(input_ids=ids, use_cache=True, logits_to_keep=1, **{self._cache_name: cache})
                cache = output[self._cache_name]
                sampler.choose(output.logits[0, -1].float().cpu())

        text, tokens = decode(self.prompter.tokenizer, sampler.ids, sampler.logprobs if request.logprobs else None)
        return Answer(
            text,
            "stop" if sampler.stopped else "length",
            prompt_tokens=len(prompt),
            completion_tokens=len(sampler.ids),
            cached_tokens=len(kept.ids) if kept else 0,
            tokens=tokens,
            top_logprobs=alternatives(self.prompter.tokenizer, sampler.top_logprobs),
            render_seconds=render_seconds,
        )

    def _after_frames(self, clip: Clip | None, kept: _Head | None, inputs: Any) -> Any:
        """A key-value cache to go on from. Encoding frames is most of the work, so the last clip's is kept."""
        # Qwen's models remember how the last frames shifted the positions.
        base = self._model.base_model
        base.rope_deltas = kept.rope_deltas if kept else None
        if clip is None:
            return None
        if kept is None:
            self._head = None
            output = self._model(**inputs.to(self._model.device, self._model.dtype), use_cache=True, logits_to_keep=1)
            ids = inputs["input_ids"][0].tolist()
            kept = self._head = _Head(clip.key, ids, output[self._cache_name], base.rope_deltas)
        return deepcopy(kept.cache)

    def _grammar(self, request: Request) -> Any:
        if request.json_schema is None:
            return None
        # With free whitespace, a model can pad its answer until the tokens run out.
        layout = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}
        grammar = LLMatcher.grammar_from_json_schema(json.dumps(request.json_schema), defaults=layout)
        matcher = LLMatcher(self._grammar_tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise uncompilable(matcher.get_error())
        return matcher
