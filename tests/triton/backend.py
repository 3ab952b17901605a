"""Stands in for Triton's vLLM backend, which needs NVIDIA's container image. Triton runs this file.

It takes the inputs and gives the outputs of that backend (src/model.py, src/utils/request.py and
src/utils/vllm_backend_utils.py in triton-inference-server/vllm_backend). This Triton needs an older numpy than vLLM
does, so vLLM runs in a child process: inference.py.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, os.environ["OLDER_NUMPY"])  # Triton's Python ignores PYTHONPATH

import numpy as np
import triton_python_backend_utils as triton

FLAGS = ["stream", "exclude_input_in_output"] + [
    f"return_{name}" for name in ("finish_reason", "logprobs", "num_input_tokens", "num_output_tokens")
]
INPUTS = {"text_input": ("STRING", 1), "image": ("STRING", -1), "sampling_parameters": ("STRING", 1)}
OUTPUTS = {
    "text_output": ("STRING", -1),
    "finish_reason": ("STRING", -1),
    "logprobs": ("STRING", -1),
    "num_input_tokens": ("UINT32", 1),
    "num_output_tokens": ("UINT32", -1),
}


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        for name, (kind, size) in (INPUTS | dict.fromkeys(FLAGS, ("BOOL", 1))).items():
            optional = name != "text_input"
            config.add_input({"name": name, "data_type": f"TYPE_{kind}", "dims": [size], "optional": optional})
        for name, (kind, size) in OUTPUTS.items():
            config.add_output({"name": name, "data_type": f"TYPE_{kind}", "dims": [size]})
        config.set_model_transaction_policy({"decoupled": True})
        config.set_max_batch_size(0)
        return config

    def initialize(self, _):
        command = [os.environ["INFERENCE_PYTHON"], os.environ["INFERENCE"], Path(triton.get_model_dir(), "model.json")]
        self.vllm = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.vllm.stdout.readline() == "ready\n"

    def execute(self, requests):
        for request in requests:
            inputs = {tensor.name(): tensor.as_numpy().tolist() for tensor in request.inputs()}
            print(json.dumps(inputs, default=bytes.decode), file=self.vllm.stdin, flush=True)
            outputs = json.loads(self.vllm.stdout.readline())
            if "error" in outputs:
                response = triton.InferenceResponse(error=triton.TritonError(outputs["error"]))
            else:
                response = triton.InferenceResponse([tensor(name, value) for name, value in outputs.items()])
            request.get_response_sender().send(response, flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)


def tensor(name, value):
    is_text = OUTPUTS[name][0] == "STRING"
    return triton.Tensor(name, np.array([value.encode()], object) if is_text else np.array([value], np.uint32))
