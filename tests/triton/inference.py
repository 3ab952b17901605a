"""The vLLM half of backend.py: a line of inputs in, a line of outputs out."""

import base64
import io
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from PIL import Image


def answer(llm, inputs):
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    prompt = {"prompt": inputs["text_input"][0]}
    if images := [Image.open(io.BytesIO(base64.b64decode(image))) for image in inputs.get("image", [])]:
        prompt["multi_modal_data"] = {"image": images}
    sampling = json.loads(inputs["sampling_parameters"][0])
    if "structured_outputs" in sampling:
        sampling["structured_outputs"] = StructuredOutputsParams(**json.loads(sampling["structured_outputs"]))
    parameters = SamplingParams(**sampling)
    llm.add_request("only", llm.renderer.render_cmpl([prompt])[0], parameters)
    results = []
    while llm.has_unfinished_requests():
        results += llm.step()
    [choice] = results[-1].outputs

    places = choice.logprobs and [{token: asdict(each) for token, each in place.items()} for place in choice.logprobs]
    extras = {
        "finish_reason": choice.finish_reason,
        "logprobs": json.dumps(places),
        "num_input_tokens": len(results[-1].prompt_token_ids),
        "num_output_tokens": len(choice.token_ids),
    }
    echo = "" if inputs.get("exclude_input_in_output") == [True] else prompt["prompt"]
    asked = {name: value for name, value in extras.items() if inputs.get(f"return_{name}") == [True]}
    return {"text_output": echo + choice.text, **asked}


def main():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM logs to stdout
    from vllm import EngineArgs, LLMEngine

    llm = LLMEngine.from_engine_args(EngineArgs(**json.loads(Path(sys.argv[1]).read_text())))
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        try:
            outputs = answer(llm, json.loads(line))
        except Exception as error:
            outputs = {"error": f"Error generating stream: {error}"}
        print(json.dumps(outputs), file=replies, flush=True)


if __name__ == "__main__":
    main()
