"""A repository's Dockerfile: writing it, and adding models to one that is there."""

import json
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from triton_python_model._local.repository.dockerfile import (
    COPIES_A_MODEL,
    DOCKERFILE,
    dockerfile_release,
    read_dockerfile,
    serving_stages,
)
from triton_python_model._local.repository.folders import ModelFolder, model_paths
from triton_python_model._local.repository.releases import CURRENT_RELEASE
from triton_python_model._repository.saving import replace_file
from triton_python_model.ops.images import MAX_FILE_BYTES

_TEMPLATE = r"""
# docker build --build-context library=PATH_OR_GIT_URL_OF_TRITON_PYTHON_MODEL -t my-model .
# docker run --rm --gpus all --shm-size=1g -p 127.0.0.1:8000-8001:8000-8001 my-model
# Without a GPU, leave out --gpus. For another release, build with --build-arg TRITON_RELEASE=YY.MM.
ARG TRITON_RELEASE=<release>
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

<copies>
# From 25.06, Triton caps an HTTP request. This cap fits a file of max_file_bytes, even as base64.
ENV HTTP_MAX_INPUT_SIZE=<http_cap>
CMD if [ "$(echo "$TRITON_RELEASE" | tr -d .)" -ge 2506 ]; then \
        cap="--http-max-input-size=$HTTP_MAX_INPUT_SIZE"; \
    fi \
    && exec tritonserver --model-repository=/models $cap
"""
_INSTALLS_THE_LIBRARY = re.compile(r'(pip install .*?) "?/library(?:\[([\w,]+)\])?"?(?=\s)')
_HTTP_CAP = re.compile(r"(?<=^ENV HTTP_MAX_INPUT_SIZE=)\d+", re.MULTILINE)


def update_dockerfile(
    repository: Path, models: Sequence[str], extra: str, release: str | None
) -> None:
    """Make it copy `models`, install the library's `extra` and let their largest files in.

    Every other line stays. `release` is for a new file.
    """
    file = repository / DOCKERFILE
    if file.exists():
        text = read_dockerfile(repository)
        if (with_models := _with_copies(text, models)) is None:
            _remind(file, f"copies {', '.join(models)}")
        needed = _http_cap(repository, models)
        text = _HTTP_CAP.sub(lambda cap: str(max(int(cap[0]), needed)), with_models or text)
        if release not in (None, dockerfile_release(repository)):
            _remind(file, f"builds on release {release}")
    else:
        text = _from_template(repository, release or CURRENT_RELEASE)
    if extra:

        def with_extra(found: re.Match[str]) -> str:
            extras = ",".join(dict.fromkeys([*re.findall(r"\w+", found[2] or ""), extra]))
            return f'{found[1]} "/library[{extras}]"'

        text, count = _INSTALLS_THE_LIBRARY.subn(with_extra, text)
        if not count and f"/library[{extra}]" not in text:
            _remind(file, f"installs the extra {extra!r}")
    replace_file(file, text.encode(errors="surrogateescape"))


def _from_template(repository: Path, release: str) -> str:
    models = [path.name for path in model_paths(repository)]
    text = _TEMPLATE.lstrip().replace("<release>", release)
    text = text.replace("<http_cap>", str(_http_cap(repository, models)))
    return text.replace("<copies>", _copies(models, "\n"))


def _with_copies(text: str, models: Sequence[str]) -> str | None:
    """None if the server's image does not copy its models one by one."""
    by_stage = [
        [(line, found[1]) for line in stage if (found := COPIES_A_MODEL.match(line[0]))]
        for stage in serving_stages(text)
    ]
    # What the earliest of those stages copies, all the later ones have.
    earliest = next(filter(None, by_stage), None)
    if earliest is None:
        return None
    copied = {name for stage in by_stage for _, name in stage}
    line_end = "\r\n" if "\r\n" in text else "\n"
    added = _copies([name for name in models if name not in copied], line_end)
    last_line, _ = earliest[-1]
    if added and not last_line[0].endswith("\n"):
        added = line_end + added
    return text[: last_line.end()] + added + text[last_line.end() :]


def _copies(models: Sequence[str], line_end: str) -> str:
    # In its JSON form, COPY takes any name as it is.
    return "".join(f"COPY {json.dumps([name, f'/models/{name}'])}{line_end}" for name in models)


def _http_cap(repository: Path, models: Sequence[str]) -> int:
    limits = [MAX_FILE_BYTES]
    for name in models:
        with suppress(KeyError, ValueError, OverflowError):  # It sets none, or cannot load.
            parameters = ModelFolder.read(repository / name).config["parameters"]
            limits.append(int(float(parameters["max_file_bytes"]["string_value"])))
    return max(limits) * 3 // 2  # Base64 adds a third; the rest is for line breaks and JSON.


def _remind(file: Path, what: str) -> None:
    print(f"{file} is your own, so see to it that it {what}.", file=sys.stderr)
