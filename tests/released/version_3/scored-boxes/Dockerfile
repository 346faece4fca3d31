# docker build --build-context library=PATH_OR_GIT_URL_OF_TRITON_PYTHON_MODEL -t my-model .
# docker run --rm --gpus all --shm-size=1g -p 127.0.0.1:8000-8001:8000-8001 my-model
# Without a GPU, leave out --gpus. For another release, build with --build-arg TRITON_RELEASE=YY.MM.
ARG TRITON_RELEASE=26.07
FROM nvcr.io/nvidia/tritonserver:${TRITON_RELEASE}-py3
ARG TRITON_RELEASE
ENV TRITON_RELEASE=${TRITON_RELEASE}

# These build the library's compiled core. Without it, slower code would run in its place.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev python3-dev \
    && rm -rf /var/lib/apt/lists/*

# Releases up to 24.10 corrupt tensors under NumPy 2. A later image that has NumPy 1 keeps it too.
RUN --mount=from=library,target=/library,rw \
    if [ "$(echo "$TRITON_RELEASE" | tr -d .)" -le 2410 ] \
        || pip show numpy | grep -q '^Version: 1\.'; then pin="numpy<2"; fi \
    && pip install --no-cache-dir /library $pin \
    && python3 -c "import triton_python_model.core.compiled"

COPY ["ensemble", "/models/ensemble"]
COPY ["infer", "/models/infer"]
COPY ["post", "/models/post"]
COPY ["pre", "/models/pre"]

# From 25.06, Triton caps an HTTP request. This cap fits a file of max_file_bytes, even as base64.
ENV HTTP_MAX_INPUT_SIZE=100663296
CMD if [ "$(echo "$TRITON_RELEASE" | tr -d .)" -ge 2506 ]; then \
        cap="--http-max-input-size=$HTTP_MAX_INPUT_SIZE"; \
    fi \
    && exec tritonserver --model-repository=/models $cap
