# For a machine without a GPU. To use it, put this line in .env:
#   COMPOSE_FILE=docker-compose.yml:docker-compose.cpu.yml
services:
  api:
    environment:
      BATCHGAUGE_DEFAULT_DEVICE: cpu
  worker-cpu:
    profiles: !reset []
  worker-gpu0:
    profiles: [gpu]
