#!/usr/bin/env bash
# Install OpenVINO, its exporter and the tests' dependencies: openvino.sh VENV UV
#
# The exporter needs an older transformers than the other environments have, hence one of its own.
set -euo pipefail
venv=$(realpath -m "${1:?usage: openvino.sh VENV UV}")
uv=${2:?usage: openvino.sh VENV UV}
cd "$(dirname "$(realpath "$0")")/.."

[[ -x $venv/bin/python ]] || python3 -m venv --without-pip "$venv"
grep -vE '^(transformers|tokenizers|huggingface-hub|safetensors)==' constraints.txt >"$venv/constraints.txt"
"$uv" pip install --quiet --python "$venv/bin/python" --constraints "$venv/constraints.txt" \
  --requirements pyproject.toml --group test torch torchvision \
  openvino-genai==2026.4.1.0 optimum-intel==2.2.0 optimum==2.3.0 nncf==3.4.0 transformers==5.0.0
