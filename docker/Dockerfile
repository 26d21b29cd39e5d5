# docker build --file docker/Dockerfile --build-arg DEVICE=gpu --tag metamod-gpu:0.2.0 .   (or cpu)
# Run it with --shm-size=8g: Docker's 64 MB is too little for Ray and NCCL.
ARG DEVICE=gpu

# DeepSpeed and vLLM compile kernels as they run, so both images keep their compilers.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS gpu
COPY constraints/gpu.txt /src/constraints.txt
ENV EXTRA=vllm

FROM ubuntu:24.04 AS cpu
COPY constraints/cpu.txt /src/constraints.txt
# The default torch brings gigabytes of CUDA libraries.
ENV EXTRA=train UV_TORCH_BACKEND=cpu

# hadolint ignore=DL3006
FROM ${DEVICE}
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates g++ python3-venv \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/metamod/bin:$PATH VIRTUAL_ENV=/opt/metamod UV_PYTHON_INSTALL_DIR=/opt/python
# The dependencies come first, so that a change of code rebuilds one small layer.
# uv reads the Python version and the overrides of verl's bounds from its working directory.
WORKDIR /src
COPY .python-version pyproject.toml ./
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir -c constraints.txt uv \
    && /opt/uv/bin/uv venv --no-cache /opt/metamod \
    && /opt/uv/bin/uv pip install --no-cache --compile-bytecode -c constraints.txt -r pyproject.toml --extra "$EXTRA"
COPY . ./
RUN /opt/uv/bin/uv pip install --no-cache --compile-bytecode --no-deps .

RUN useradd --uid 10001 --create-home metamod && install --directory --owner metamod /work
USER 10001
# A Ray head queries cloud metadata addresses unless its home has this file, and with usage statistics off
# still reports that fact unless it has no URL to report to.
ENV HOME=/home/metamod HF_HOME=/work/huggingface RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
RUN echo "{}" >"$HOME/ray_bootstrap_config.yaml"
WORKDIR /work
ENTRYPOINT ["metamod"]
