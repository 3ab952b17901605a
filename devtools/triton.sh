#!/usr/bin/env bash
# Install a real Triton server with its Python backend, from NVIDIA's wheel: triton.sh FOLDER UV
#
# The backend cannot read the arrays of numpy 2, so an older numpy goes beside it.
set -euo pipefail
folder=$(realpath -m "${1:?usage: triton.sh FOLDER UV}")
uv=${2:?usage: triton.sh FOLDER UV}

"$uv" pip install --quiet --python python3 --no-deps --target "$folder" nvidia-pytriton==0.7.0 numpy==1.26.4
