#   docker build --tag clipmill:0.3.0 .                      the worker, with vLLM
#   docker build --tag clipmill:0.3.0-slim --target slim .   for a remote engine, and for the other commands

# The version that tests/vllm runs on.
ARG VLLM_IMAGE=vllm/vllm-openai:v0.36.0


FROM python:3.12-slim-bookworm AS slim
# The same user as in vLLM's image, so that one security context fits both.
RUN useradd --uid 2000 --gid 0 --create-home clipmill
RUN --mount=target=/source \
    python3 -m pip install --no-cache-dir --constraint /source/constraints.txt '/source[shots]'
USER 2000:0
WORKDIR /home/clipmill
ENV CLIPMILL_HTTP__HOST=0.0.0.0
EXPOSE 9400
ENTRYPOINT ["clipmill"]
CMD ["worker"]


FROM ${VLLM_IMAGE} AS gpu
# What the image holds keeps its version, since vLLM was built and tested with it. Our pins decide the rest.
RUN --mount=target=/source \
    uv pip list --system --format freeze > /tmp/image.txt \
    && awk -F == 'NR == FNR { held[$1]; print; next } !($1 in held)' \
        /tmp/image.txt /source/constraints.txt > /tmp/pins.txt \
    && uv pip install --system --no-cache --constraints /tmp/pins.txt '/source[shots,speech]' \
    && rm /tmp/image.txt /tmp/pins.txt
USER 2000:0
WORKDIR /home/vllm
# `video` brings in the driver's decoding library, for decode.nvdec_processes.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
ENV CLIPMILL_HTTP__HOST=0.0.0.0
EXPOSE 9400
ENTRYPOINT ["clipmill"]
CMD ["worker"]
