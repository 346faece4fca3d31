"""The `tritonserver` in NVIDIA's `nvidia-pytriton` wheel.

The Makefile imports this before anything is installed, so it uses the standard library alone.
"""

import importlib.util
import os
import platform
import shutil
import sys
import sysconfig
from pathlib import Path

from triton_python_model.errors import MissingExtraError, install_hint

_ONNX_BACKEND = "from triton_python_model._local.runtime.onnx_backend import TritonPythonModel\n"


def why_unsupported() -> str | None:
    """Why the wheel cannot run here, or None if it can."""
    libc, version = platform.libc_ver()
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return "NVIDIA's nvidia-pytriton wheel runs only on Linux, on x86-64 or Arm64"
    if libc != "glibc" or tuple(map(int, version.split(".")[:2])) < (2, 35):
        return "NVIDIA's nvidia-pytriton wheel needs glibc 2.35 or later"
    if sys.version_info >= (3, 13):
        return "NVIDIA's nvidia-pytriton wheel needs NumPy 1, and so Python 3.12 or earlier"
    return None


def prepare(scratch: Path, python: Path) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run the wheel's server, with models in `python`.

    The wheel's backend folder is incomplete. It is completed in `scratch`, out of copies:
    Triton refuses a link that leads out of that folder.
    """
    spec = importlib.util.find_spec("pytriton")
    if spec is None or spec.origin is None:
        remedy = why_unsupported() or install_hint("server")
        raise MissingExtraError(f"there is no tritonserver on PATH. {remedy}")
    package = Path(spec.origin).parent
    root, backends = package / "tritonserver", scratch / "backends"
    stubs = root / "python_backend_stubs" / sysconfig.get_python_version()
    (backends / "python").mkdir(parents=True)
    for file in (*(root / "backends" / "python").iterdir(), *stubs.iterdir()):
        if file.is_file():
            shutil.copy(file, backends / "python")
    (backends / "onnxruntime").mkdir()
    (backends / "onnxruntime" / "model.py").write_text(_ONNX_BACKEND, encoding="utf-8")

    libraries = [package.parent / "nvidia_pytriton.libs", sysconfig.get_config_var("LIBDIR")]
    environment = {
        # The stub takes its packages from the first python3 on PATH.
        "PATH": _prepend("PATH", [python.parent]),
        "LD_LIBRARY_PATH": _prepend("LD_LIBRARY_PATH", libraries),
    }
    command = [
        str(root / "bin" / "tritonserver"),
        f"--backend-directory={backends}",
        f"--cache-directory={root / 'caches'}",
    ]
    return command, environment


def _prepend(variable: str, folders: list[Path]) -> str:
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))
