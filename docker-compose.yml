# docker compose up -d                      one worker, on GPU 0
# docker compose --profile 2gpus up -d      or 4gpus; copy a worker's block for more
# docker compose --profile cpu up -d        and a worker for the CPU
#
# Without a GPU, add docker-compose.cpu.yml.
# docs/deploying.md shows how to make the three secrets that this file asks for.
name: batchgauge

x-settings: &settings
  BATCHGAUGE_DATABASE_URL: postgresql://batchgauge:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/batchgauge
  BATCHGAUGE_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  BATCHGAUGE_DATA_DIR: /data
  # A name without a value is passed on when .env or the shell sets it.
  BATCHGAUGE_PUBLIC_URL:
  BATCHGAUGE_STORAGE_URL:
  AWS_ENDPOINT_URL:
  AWS_REGION:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:

x-part: &part
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["data:/data"]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-api-image: &api-image
  context: .
  target: api
  args:
    BASE_IMAGE:

x-worker: &worker
  <<: *part
  build:
    context: .
    target: worker
    args:
      BASE_IMAGE:
      TORCH_INDEX_URL:
      ONNX_RUNTIME:
  # A container sees only the GPU that is reserved for it, as its first.
  command: [worker, --device, "cuda:0"]
  environment:
    <<: *settings
    BATCHGAUGE_HOST_NAME: ${BATCHGAUGE_HOST_NAME:-compose}
    BATCHGAUGE_SANDBOX: ${BATCHGAUGE_SANDBOX:-auto}
    BATCHGAUGE_LOCK_DIR: /data/locks
    BATCHGAUGE_DRAIN_TIMEOUT_S: "100"
    BATCHGAUGE_HEALTH_FILE: /tmp/healthy
  stop_grace_period: 2m
  healthcheck:
    test: [CMD-SHELL, "find /tmp/healthy -mmin -1 | grep -q ."]
    interval: 60s
    start_period: 2m

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: batchgauge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that sets up a new database answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, batchgauge]
      interval: 5s
      retries: 12

  redis:
    image: redis:7
    restart: unless-stopped
    # It carries only wake-ups, so nothing is saved.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      retries: 12

  migrate:
    <<: *part
    build: *api-image
    command: [migrate]
    environment: *settings
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *part
    build: *api-image
    command: [api, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      BATCHGAUGE_ADMIN_TOKEN: ${BATCHGAUGE_ADMIN_TOKEN:?set it in .env}
    ports: ["${BATCHGAUGE_PORT:-8000}:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8000/readyz", timeout=4)
      interval: 10s
      timeout: 5s
      start_period: 30s

  worker-gpu0:
    <<: *worker
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["${GPU_0:-0}"], capabilities: [gpu]}]

  worker-gpu1:
    <<: *worker
    profiles: [2gpus, 4gpus]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["${GPU_1:-1}"], capabilities: [gpu]}]

  worker-gpu2:
    <<: *worker
    profiles: [4gpus]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["${GPU_2:-2}"], capabilities: [gpu]}]

  worker-gpu3:
    <<: *worker
    profiles: [4gpus]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["${GPU_3:-3}"], capabilities: [gpu]}]

  worker-cpu:
    <<: *worker
    profiles: [cpu]
    build:
      context: .
      target: worker
      args:
        BASE_IMAGE:
        TORCH_INDEX_URL: ${TORCH_CPU_INDEX_URL:-https://download.pytorch.org/whl/cpu}
        ONNX_RUNTIME: onnxruntime
    command: [worker, --device, cpu]

volumes:
  data:
  postgres:
