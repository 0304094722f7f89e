# Two images: `--target api` has no torch, and `--target worker` does the profiling.
# docs/deploying.md describes the build arguments.

# Debian or Ubuntu, with Python 3.11 to 3.13, its venv module and its headers.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS base
RUN useradd --create-home --uid 10001 batchgauge \
    && install -d -o batchgauge -g batchgauge -m 700 /data \
    && python3 -m venv /opt/batchgauge
ENV PATH=/opt/batchgauge/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    BATCHGAUGE_DATA_DIR=/data PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /home/batchgauge
ENTRYPOINT ["batchgauge"]

FROM base AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM base AS worker
# torch.compile needs a C++ compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
# The index decides torch's build. PyPI's brings CUDA 13's libraries, and the NVIDIA container
# runtime mounts the driver. Only torch itself comes from that index.
ARG TORCH_INDEX_URL=
COPY constraints.txt /opt/batchgauge/constraints.txt
RUN pip install --constraint /opt/batchgauge/constraints.txt --no-deps \
    ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} torch \
    && pip install --constraint /opt/batchgauge/constraints.txt torch
ARG ONNX_RUNTIME=onnxruntime-gpu
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /opt/batchgauge/constraints.txt \
    "$(echo /wheel/*.whl)[worker,s3,transformers]" onnx onnxscript "$ONNX_RUNTIME"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER batchgauge
CMD ["worker", "--device", "cuda:0"]

FROM base AS api
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install "$(echo /wheel/*.whl)[api,s3]"
USER batchgauge
EXPOSE 8000
CMD ["api", "--host", "0.0.0.0", "--port", "8000"]
