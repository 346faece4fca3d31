"""The releases of NVIDIA's container, and how new an ONNX file each can load."""

import re
from pathlib import Path
from typing import NamedTuple

from triton_python_model._local.repository.folders import ONNX, ModelFolder
from triton_python_model._repository.onnx_file import opset_of, read_model
from triton_python_model.errors import ConfigError, InvalidInputError

CURRENT_RELEASE = "26.07"  # The newest whose Python backend's source has been read.


class Runtime(NamedTuple):
    """A version of ONNX Runtime, and the newest IR version and opset that it loads."""

    version: str
    ir_version: int
    opset: int


# The versions are from docs/introduction/compatibility.md in Triton's `server` repository, and the
# limits from running their wheels. 25.08 is left out: it has a build from between two versions.
_RELEASES_OF = {
    Runtime("1.17.3", 9, 20): ("24.04",),
    Runtime("1.18.0", 10, 21): ("24.05", "24.06"),
    Runtime("1.18.1", 10, 21): ("24.07", "24.08"),
    Runtime("1.19.2", 10, 21): ("24.09", "24.10", "24.11"),
    Runtime("1.20.1", 10, 21): ("24.12", "25.01", "25.02"),
    Runtime("1.21.0", 10, 22): ("25.03", "25.04"),
    Runtime("1.22.0", 10, 22): ("25.05", "25.06", "25.07"),
    Runtime("1.23.0", 11, 23): ("25.09",),
    Runtime("1.23.1", 11, 23): ("25.10",),
    Runtime("1.23.2", 11, 23): ("25.11", "25.12", "26.01"),
    Runtime("1.24.1", 13, 25): ("26.02",),
    Runtime("1.24.2", 13, 25): ("26.03",),
    Runtime("1.24.4", 13, 25): ("26.04", "26.05", "26.06"),
    Runtime("1.27.0", 13, 26): ("26.07",),
    Runtime("1.28.0", 13, 26): ("26.08",),
}
RUNTIMES = {release: runtime for runtime, releases in _RELEASES_OF.items() for release in releases}


def require_release_name(text: str | None) -> None:
    if text is not None and not re.fullmatch(r"[0-9]{2}\.(0[1-9]|1[0-2])", text):
        raise InvalidInputError(
            f"{text!r} is not a release of Triton's container. Give a year and a month, such as "
            f"{CURRENT_RELEASE}."
        )


def release_remarks(folder: ModelFolder, release: str) -> list[str]:
    """For each of a model's ONNX files: why the release cannot load it, or that this is unknown."""
    files = map(folder.model_file, folder.versions if folder.kind == ONNX else ())
    remarks = {file: _remark(file, release) for file in files if file.is_file()}
    return [f"{f.relative_to(folder.path.parent)} {text}" for f, text in remarks.items() if text]


def _remark(file: Path, release: str) -> str | None:
    try:
        model = read_model(file)
    except ConfigError:
        return None  # No release loads it, and loading it here tells why.
    ir_version, opset = model.ir_version, opset_of(model)
    loading = [
        name for name, r in RUNTIMES.items() if ir_version <= r.ir_version and opset <= r.opset
    ]
    has = f"has IR version {ir_version} and opset {opset}"
    if loading and release >= loading[0]:  # No release has lowered these limits.
        return None
    if release not in RUNTIMES:
        return f"{has}. Whether release {release} loads that is not known to this library."
    runtime = RUNTIMES[release]
    other_way = f", or use release {loading[0]} or later" if loading else ""
    return (
        f"{has}, too new for release {release}: its ONNX Runtime {runtime.version} loads up to IR "
        f"version {runtime.ir_version} and opset {runtime.opset}. Export it for those{other_way}."
    )
