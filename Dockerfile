# Two images: `--target api` has no torch, and `--target worker` does the profiling.

FROM python:3.12-slim AS wheel
WORKDIR /source
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel . && cp constraints.txt /wheel/

FROM python:3.12-slim AS base
RUN useradd --create-home --uid 10001 batchgauge \
    && install -d -o batchgauge -g batchgauge -m 700 /data
ENV BATCHGAUGE_DATA_DIR=/data PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
WORKDIR /home/batchgauge
ENTRYPOINT ["batchgauge"]

FROM base AS worker
# torch.compile needs a C++ compiler. torch's wheel brings CUDA's libraries, and the NVIDIA
# container runtime mounts the driver.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
ARG ONNX_RUNTIME=onnxruntime-gpu
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /wheel/constraints.txt \
    "$(echo /wheel/*.whl)[worker,transformers]" onnx onnxscript "$ONNX_RUNTIME"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER batchgauge
CMD ["worker", "--device", "cuda:0"]

FROM base AS api
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install "$(echo /wheel/*.whl)[api]"
USER batchgauge
EXPOSE 8000
CMD ["api", "--host", "0.0.0.0", "--port", "8000"]
