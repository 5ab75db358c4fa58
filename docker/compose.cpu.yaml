# No GPU: `docker compose -f compose.yaml -f compose.cpu.yaml up`.
# Its own name gives it its own volumes, since a data directory belongs to one model.
name: same-cpu

services:
  server:
    build:
      args:
        TORCH_INDEX: https://download.pytorch.org/whl/cpu
    environment:
      SAME_DEVICE: cpu
    deploy: !reset null
