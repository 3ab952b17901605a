"""Choose an answer's tokens from logits, in the order of steps that vLLM uses."""

from collections.abc import Sequence
from typing import Any

import llguidance.numpy
import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from clipmill.clip import Generation
from clipmill.engines.protocol import uncompilable


class Sampler:
    def __init__(self, generation: Generation, prompt: Sequence[int], ends: list[int], grammar: Any, top: int) -> None:
        self.ids: list[int] = []
        self.logprobs: list[float] = []
        self.top_logprobs: dict[int, float] = {}
        """Of the `top` likeliest first tokens."""
        self._top = top
        self._generation = generation
        self._prompt = prompt
        self._ends = ends
        self._grammar = grammar
        self._random = torch.Generator()
        self._random.manual_seed(self._random.seed() if generation.seed is None else generation.seed)

    @property
    def stopped(self) -> bool:
        return bool(self.ids) and self.ids[-1] in self._ends

    @property
    def finished(self) -> bool:
        return self.stopped or len(self.ids) >= self._generation.max_tokens

    def choose(self, logits: Any) -> None:
        logits = self._within_grammar(logits)
        token = self._draw(self._penalised(logits.clone()))
        logprobs = logits.log_softmax(-1)
        if not self.ids:
            values, ids = logprobs.topk(self._top)
            self.top_logprobs = dict(zip(ids.tolist(), values.tolist(), strict=True))
        self.ids.append(token)
        self.logprobs.append(float(logprobs[token]))
        if self._grammar and not self.stopped and not self._grammar.consume_token(token):
            raise uncompilable(self._grammar.get_error())

    def _penalised(self, scores: Any) -> Any:
        generation = self._generation
        for token, bias in generation.logit_bias.items():
            scores[token] += bias
        if (penalty := generation.repetition_penalty) != 1:
            seen = list({*self._prompt, *self.ids})
            scores[seen] = torch.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)
        scores[list(set(self.ids))] -= generation.presence_penalty
        if not self._grammar and len(self.ids) < generation.min_tokens:
            scores[self._ends] = -torch.inf
        return scores

    def _within_grammar(self, scores: Any) -> Any:
        if self._grammar:
            mask = llguidance.numpy.allocate_token_bitmask(1, len(scores))
            llguidance.numpy.fill_next_token_bitmask(self._grammar, mask)
            llguidance.numpy.apply_token_bitmask_inplace(scores.numpy(), mask)
        return scores

    def _draw(self, scores: Any) -> int:
        generation = self._generation
        if generation.temperature == 0:
            return int(scores.argmax())
        scores = scores[None] / generation.temperature
        if generation.top_k > 0:
            scores = TopKLogitsWarper(generation.top_k)(None, scores)
        if generation.top_p < 1:
            scores = TopPLogitsWarper(generation.top_p)(None, scores)
        return int(torch.multinomial(scores[0].softmax(-1), 1, generator=self._random))
