"""A finding, and the faults in a model's files that loading it in this process would not show."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from triton_python_model._local.repository.folders import (
    CONFIG_FILE,
    PYTHON,
    ModelFolder,
    has_byte_order_mark,
)
from triton_python_model._local.runtime.local_model import explain
from triton_python_model._repository.versions import RETIRED, names_kept, own_files, shared_files
from triton_python_model._text import pointer_fault


@dataclass(frozen=True)
class Finding:
    model: str
    message: str
    is_warning: bool = False
    is_note: bool = False  # It says what could not be judged, and is no fault.

    @property
    def level(self) -> str:
        return "note" if self.is_note else "warning" if self.is_warning else "error"

    def __str__(self) -> str:
        return f"{self.level}: {self.model}: {self.message}"


ENVIRONMENT = "EXECUTION_ENV_PATH"
TO_RETIRE = "`triton-model update --to-version N`, for the version in service, moves it aside."
_MODEL_DIRECTORY = "$$TRITON_MODEL_DIRECTORY"


def text_faults(folder: Path) -> Iterator[str]:
    """Also in the files that a model imports only when a request comes."""
    for file in sorted([*folder.glob("*.py"), *folder.glob("[0-9]*/**/*.py")]):
        try:
            compile(file.read_bytes(), file, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            yield explain(error, folder.parent)
    if has_byte_order_mark(folder / CONFIG_FILE):
        yield f"Triton cannot read {CONFIG_FILE}'s byte order mark. Save it as plain UTF-8."


def own_environment(folder: ModelFolder) -> str:
    """The config's path to the Python environment that the model runs in, if it has its own."""
    parameter = folder.config["parameters"].get(ENVIRONMENT)
    return str(parameter["string_value"]) if parameter and folder.kind == PYTHON else ""


def environment_findings(folder: ModelFolder) -> Iterator[Finding]:
    if not (text := own_environment(folder)):
        return
    name, shown = folder.path.name, f"{ENVIRONMENT}, {text},"
    path = Path(text.replace(_MODEL_DIRECTORY, str(folder.path)))
    if _MODEL_DIRECTORY not in text:
        if not (path.is_absolute() and path.exists()):
            yield Finding(name, f"{shown} is not here. See that the server has it.", True)
    elif not path.exists():
        yield Finding(name, f"{shown} is missing. Put the environment there.")
    elif path.is_dir() and not (path / "bin" / "activate").is_file():
        yield Finding(name, f"{shown} has no bin/activate. Give an environment or its archive.")
    elif fault := pointer_fault(path, shown):
        yield Finding(name, fault)


def pointer_warnings(folder: ModelFolder) -> Iterator[Finding]:
    """The model may or may not read these. Its own file is among the folder's faults."""
    for version in folder.versions:
        for file in sorted((folder.path / str(version)).rglob("*")):
            shown = file.relative_to(folder.path.parent)
            if file != folder.model_file(version) and (fault := pointer_fault(file, shown)):
                yield Finding(folder.path.name, fault, is_warning=True)


def version_findings(model: Path) -> Iterator[Finding]:
    """The files that a user may edit in vain, and what only a deleted version needed."""
    unmoved = {file for _, _, file in shared_files(model)}
    for _, in_service, name in own_files(model):
        if (file := model / name).exists():
            message = f"its {name} is not in service, so an edit does nothing. Edit {in_service}"
            advice = TO_RETIRE if file in unmoved else "Delete the other."
            yield Finding(model.name, f"{message}. {advice}", is_warning=file in unmoved)
    kept = names_kept(model)
    for path in sorted(model.glob(f"{RETIRED}/*")):
        if path.name not in kept:
            message = f"no version uses {RETIRED}/{path.name}. It can be deleted."
            yield Finding(model.name, message, is_warning=True)
