# torch's wheels bring CUDA and Triton, and NVIDIA's runtime brings the driver, so no CUDA base.
FROM python:3.11.16-slim-bookworm

ARG USER_ID=10001

# Triton compiles C at run time, against Python's headers, which the base has. Debian withdraws a
# version when it patches it, so a pin here would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --no-log-init --create-home --uid "$USER_ID" same

# The dependencies are gigabytes, so they have a layer that an edit to the source leaves alone.
ARG TORCH_INDEX=""
WORKDIR /same/source
COPY pyproject.toml docker/constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && python -m pip install --no-cache-dir --requirement requirements.txt --constraint constraints.txt \
        ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"}

COPY . ./
# A new volume takes its owner from the folder that it is mounted on.
RUN python -m pip install --no-cache-dir --no-build-isolation --no-index . \
    && install --directory --owner "$USER_ID" --mode 700 /same/data /same/models /same/kernels

ENV SAME_HOST=0.0.0.0 \
    SAME_PORT=8000 \
    SAME_DATA_DIR=/same/data \
    HF_HOME=/same/models \
    NUMBA_CACHE_DIR=/same/kernels/numba \
    TRITON_CACHE_DIR=/same/kernels/triton
WORKDIR /same
USER $USER_ID
EXPOSE 8000

# The first start downloads 14 GB. Unlike urllib, http.client never goes through a proxy.
HEALTHCHECK --start-period=60m --interval=15s --timeout=10s --retries=4 \
    CMD ["python", "-c", "import http.client, os, sys; server = http.client.HTTPConnection('127.0.0.1', int(os.environ['SAME_PORT'])); server.request('GET', '/health'); sys.exit(server.getresponse().status != 200)"]
ENTRYPOINT ["same"]
CMD ["serve"]
