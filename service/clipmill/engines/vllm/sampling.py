"""From a request to vLLM's sampling parameters, and from its output to an answer."""

from typing import Any

from tokenizers import Tokenizer
from vllm import SamplingParams
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from clipmill.clip import Answer, Request
from clipmill.engines.tokens import alternatives, decode


def sampling_params(request: Request, *, streamed: bool, extra: dict[str, int] | None = None) -> Any:
    generation, schema = request.generation, request.json_schema
    return SamplingParams(
        max_tokens=generation.max_tokens,
        # A grammar that is complete allows only the end token, which `min_tokens` would forbid.
        min_tokens=generation.min_tokens if schema is None else 0,
        temperature=generation.temperature,
        top_p=generation.top_p,
        top_k=generation.top_k,
        presence_penalty=generation.presence_penalty,
        repetition_penalty=generation.repetition_penalty,
        seed=generation.seed,
        logit_bias=dict(generation.logit_bias) or None,
        structured_outputs=None if schema is None else StructuredOutputsParams(json=dict(schema)),
        logprobs=request.top_logprobs or (0 if request.logprobs else None),
        extra_args=extra,
        # Text is made once at the end, not for each token on the event loop.
        detokenize=False,
        output_kind=RequestOutputKind.CUMULATIVE if streamed else RequestOutputKind.FINAL_ONLY,
    )


def answer_of(output: Any, request: Request, tokenizer: Tokenizer) -> Answer:
    choice = output.outputs[0]
    ids = list(choice.token_ids)
    logprobs, firsts = None, {}
    if choice.logprobs and request.logprobs:
        logprobs = [place[token].logprob for token, place in zip(ids, choice.logprobs, strict=True)]
    if choice.logprobs and request.top_logprobs:
        firsts = {token: each.logprob for token, each in choice.logprobs[0].items()}
    text, tokens = decode(tokenizer, ids, logprobs)
    return Answer(
        text,
        choice.finish_reason or "error",
        prompt_tokens=len(output.prompt_token_ids),
        completion_tokens=len(ids),
        cached_tokens=output.num_cached_tokens or 0,
        tokens=tokens,
        top_logprobs=alternatives(tokenizer, firsts),
    )
