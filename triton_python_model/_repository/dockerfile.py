"""A repository's Dockerfile: reading it, writing it, and adding models to one that is there."""

import json
import re
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from triton_python_model._local.repository.folders import ModelFolder, model_paths
from triton_python_model._repository.releases import CURRENT_RELEASE
from triton_python_model._repository.saving import replace_file
from triton_python_model.ops.images import MAX_FILE_BYTES
from triton_python_model.task.ocr import PostOcrModel

DOCKERFILE = "Dockerfile"

Instruction = re.Match[str]  # With the lines that continue it, and its line end.
_INSTRUCTION = re.compile(r"^[ \t]*[A-Za-z](?:\\[ \t]*\r?\n|.)*\n?", re.MULTILINE)
_FROM = re.compile(r"\s*FROM\s+(?:--\S+\s+)*(?P<base>\S+)(?:\s+AS\s+(?P<name>\S+))?\s*", re.I)
_COPIES_A_MODEL = re.compile(r"\s*(?i:COPY)\s.*[\s\"]/models/([^\"\s/]+)", re.DOTALL)
_STARTS_TRITON = re.compile(r"\s*(CMD|ENTRYPOINT)\b.*tritonserver", re.I | re.DOTALL)
_TRITONS_IMAGE = re.compile(r"tritonserver:(?:(\d\d\.\d\d)|\$\{?(\w+))")
_TEMPLATE = r"""
# docker build --build-context library=PATH_OR_GIT_URL_OF_TRITON_PYTHON_MODEL -t my-model .
# docker run --rm --gpus all --shm-size=1g -p 127.0.0.1:8000-8002:8000-8002 my-model [TRITON_FLAGS]
# Without a GPU, leave out --gpus. For another release, build with --build-arg TRITON_RELEASE=YY.MM.
ARG TRITON_RELEASE=<release>
FROM nvcr.io/nvidia/tritonserver:${TRITON_RELEASE}-py3
ARG TRITON_RELEASE
# Triton would take a new __pycache__ for a change, and load that model again.
ENV TRITON_RELEASE=${TRITON_RELEASE} PYTHONDONTWRITEBYTECODE=1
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
# The image's triton-server. Kubernetes can tell only from a number that it is not root.
USER 1000:1000
EXPOSE 8000 8001 8002
# From 26.04, this fails once the process of a Python model has died.
HEALTHCHECK --start-period=10m CMD curl -fsS --noproxy '*' http://127.0.0.1:8000/v2/health/ready

# From 25.06, Triton caps an HTTP body. This cap fits a file of max_file_bytes, even as base64.
ENV HTTP_MAX_INPUT_SIZE=<http_cap>
# Set CLEAR_SHM=1 where /dev/shm outlives the container, and no other Triton uses it.
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh", "sh", "-c", "\
    if [ ${CLEAR_SHM:-0} = 1 ]; then rm -f /dev/shm/triton_python_backend_shm_region_*; fi; \
    [ $(echo $TRITON_RELEASE | tr -d .) -lt 2506 ] \
        || cap=--http-max-input-size=$HTTP_MAX_INPUT_SIZE; \
    exec tritonserver --model-repository=/models $cap \"$@\"", "sh"]
"""
_INSTALLS_THE_LIBRARY = re.compile(r'(pip install .*?) "?/library(?:\[([\w,]+)\])?"?(?=\s)')
_HTTP_CAP = re.compile(r"(?<=^ENV HTTP_MAX_INPUT_SIZE=)\d+", re.MULTILINE)


def _read(repository: Path) -> str:
    """The Dockerfile's text, or "". Line ends and non-UTF-8 bytes survive being written back."""
    file = repository / DOCKERFILE
    return file.read_bytes().decode(errors="surrogateescape") if file.is_file() else ""


def _serving_stages(text: str) -> list[list[Instruction]]:
    """The stage that starts Triton, or else the last, preceded by those that it is built on."""
    stages: list[list[Instruction]] = [[]]  # The first is what comes before any FROM.
    lineages: list[list[int]] = [[0]]
    by_name: dict[str, list[int]] = {}
    serving = -1
    for instruction in _INSTRUCTION.finditer(text):
        if start := _FROM.fullmatch(instruction[0]):
            lineages.append([*by_name.get(start["base"].lower(), []), len(stages)])
            stages.append([])
            if start["name"]:
                by_name[start["name"].lower()] = lineages[-1]
        stages[-1].append(instruction)
        if _STARTS_TRITON.match(instruction[0]):
            serving = len(stages) - 1
    return [stages[index] for index in lineages[serving]]


def copied_models(repository: Path) -> set[str]:
    """The models that the Dockerfile copies one by one. Without a Dockerfile, there are none."""
    stages = _serving_stages(_read(repository))
    return {name for stage in stages for line in stage if (name := _model_copied_by(line))}


def _model_copied_by(instruction: Instruction) -> str | None:
    return found[1] if (found := _COPIES_A_MODEL.match(instruction[0])) else None


def dockerfile_release(repository: Path) -> str | None:
    """The release of NVIDIA's image that it builds on by default, if it says."""
    text = _read(repository)
    first = _serving_stages(text)[0]
    if not first or not (image := _TRITONS_IMAGE.search(first[0][0])):
        return None
    if image[1]:
        return image[1]
    default = re.search(rf"^ARG {image[2]}=\"?(\d\d\.\d\d)\b", text, re.MULTILINE)
    return default[1] if default else None


def update_dockerfile(
    repository: Path, models: Sequence[str], extras: Sequence[str], release: str | None
) -> None:
    """Make it copy `models`, install the library's `extras` and let their largest files in.

    Every other line stays. `release` is for a new file.
    """
    file = repository / DOCKERFILE
    if file.exists():
        text = _read(repository)
        if (with_models := _with_copies(text, models)) is None:
            _remind(file, f"copies {', '.join(models)}")
        needed = _http_cap(repository, models)
        text = _HTTP_CAP.sub(lambda cap: str(max(int(cap[0]), needed)), with_models or text)
        if release not in (None, dockerfile_release(repository)):
            _remind(file, f"builds on release {release}")
    else:
        text = _from_template(repository, release or CURRENT_RELEASE)
    for extra in filter(None, extras):
        text, count = _INSTALLS_THE_LIBRARY.subn(partial(_with_extra, extra), text)
        if not count and not re.search(rf"\[(\w+, ?)*{extra}(, ?\w+)*\]", text):
            _remind(file, f"installs the extra {extra!r}")
    replace_file(file, text.encode(errors="surrogateescape"))


def extras_for(post: type) -> list[str]:
    """Any text reader gets `ocr`, since its alphabet may be edited to one that needs it."""
    return ["ocr"] * issubclass(post, PostOcrModel)


def _with_extra(extra: str, install: re.Match[str]) -> str:
    extras = ",".join(dict.fromkeys([*re.findall(r"\w+", install[2] or ""), extra]))
    return f'{install[1]} "/library[{extras}]"'


def stop_copying(repository: Path, models: Collection[str]) -> None:
    """Remove the lines that copy these models. Every other line stays."""

    def kept(line: Instruction) -> str:
        return "" if _model_copied_by(line) in models else line[0]

    if models and (repository / DOCKERFILE).is_file():
        text = _INSTRUCTION.sub(kept, _read(repository))
        replace_file(repository / DOCKERFILE, text.encode(errors="surrogateescape"))


def _from_template(repository: Path, release: str) -> str:
    models = [path.name for path in model_paths(repository)]
    text = _TEMPLATE.lstrip().replace("<release>", release)
    text = text.replace("<http_cap>", str(_http_cap(repository, models)))
    return text.replace("<copies>", _copies(models, "--chown=1000:1000 ", "\n"))


def _with_copies(text: str, models: Sequence[str]) -> str | None:
    """Add COPY lines for the models. Returns None if models are not copied one by one."""
    by_stage = [list(filter(_model_copied_by, stage)) for stage in _serving_stages(text)]
    # What the earliest of those stages copies, all the later ones have.
    earliest = next(filter(None, by_stage), None)
    if earliest is None:
        return None
    copied = {_model_copied_by(line) for stage in by_stage for line in stage}
    line_end = "\r\n" if "\r\n" in text else "\n"
    last_line = earliest[-1]
    # Whoever can read that model can read the new ones.
    flags = "".join(f"{flag} " for flag in re.findall(r"--ch(?:own|mod)=\S+", last_line[0]))
    added = _copies([name for name in models if name not in copied], flags, line_end)
    if added and not last_line[0].endswith("\n"):
        added = line_end + added
    return text[: last_line.end()] + added + text[last_line.end() :]


def _copies(models: Sequence[str], flags: str, line_end: str) -> str:
    # In its JSON form, COPY takes any name as it is.
    return "".join(f"COPY {flags}{json.dumps([n, f'/models/{n}'])}{line_end}" for n in models)


def _http_cap(repository: Path, models: Sequence[str]) -> int:
    limits = [MAX_FILE_BYTES]
    for name in models:
        with suppress(KeyError, ValueError, OverflowError):  # It sets no limit, or cannot load.
            parameters = ModelFolder.read(repository / name).config["parameters"]
            limits.append(int(float(parameters["max_file_bytes"]["string_value"])))
    return max(limits) * 3 // 2  # Base64 adds a third; the rest is for line breaks and JSON.


def _remind(file: Path, what: str) -> None:
    print(f"{file} has been customised, so make sure that it {what}.", file=sys.stderr)
