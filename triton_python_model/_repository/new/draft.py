"""New models are written as a draft, checked, and only then moved into the repository."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from triton_python_model._local.repository.folders import CONFIG_FILE, ModelFolder, is_model_folder
from triton_python_model._repository.check.files import Finding
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.dockerfile import (
    DOCKERFILE,
    dockerfile_release,
    update_dockerfile,
)
from triton_python_model._repository.releases import release_remarks
from triton_python_model._repository.saving import unwinding_on_termination
from triton_python_model._repository.templates import PYTEST_FILE
from triton_python_model.errors import ConfigError

# Triton pastes a model's path into a shell command, and a name also goes into URLs.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


def refuse_to_overwrite(directory: Path, models: Sequence[str], *, may_add: bool) -> None:
    """Without `may_add`, the directory must be new or empty."""
    if odd := [name for name in models if not _NAME.fullmatch(name)]:
        raise ConfigError(f"{odd[0]!r} cannot name a model. Use ASCII letters, digits, _, . and -.")
    own_files = {DOCKERFILE.casefold(), PYTEST_FILE}
    if reserved := [name for name in models if name.casefold() in own_files]:
        raise ConfigError(f"{reserved[0]!r} cannot name a model: a repository has such a file.")
    if not os.path.lexists(directory):
        return
    if not directory.is_dir() or (any(directory.iterdir()) and not may_add):
        raise ConfigError(
            f"{directory} exists and is not an empty folder. Choose another, or add to a "
            "repository with --name."
        )
    if (directory / CONFIG_FILE).exists():
        raise ConfigError(f"{directory} is one model. Give the repository that holds it.")
    # Two names that differ only in case are one folder on Windows and macOS.
    existing = {child.name.casefold() for child in directory.iterdir()}
    if taken := [name for name in models if name.casefold() in existing]:
        raise ConfigError(f"{directory / taken[0]} exists. Choose another --name.")


class Draft:
    def __init__(self, path: Path, repository: Path) -> None:
        self.path, self._repository = path, repository

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text, encoding="utf-8")

    def errors(self, *, with_existing: bool = False) -> list[Finding]:
        """What `check` finds in the new models. They may need the repository's own beside them."""
        own = [child.name for child in self.path.iterdir() if child.is_dir()]
        others = filter(is_model_folder, self._repository.glob("*")) if with_existing else ()
        for other in others:
            (self.path / other.name).symlink_to(other, target_is_directory=True)
        findings = check_repository(self.path, only=own)
        return [f for f in findings if f.model in own and not f.is_warning]


@contextmanager
def drafting(
    directory: Path, models: Sequence[str], release: str | None, *extras: str
) -> Iterator[Draft]:
    """If the block fails, nothing is written. All but `directory` are for the Dockerfile."""
    # The draft is on the same disk, so that moving it is a rename.
    target = directory.resolve()
    nearest = next(folder for folder in (target, *target.parents) if folder.is_dir())
    with (
        unwinding_on_termination(),  # Triton would take a draft that is left over for a model.
        tempfile.TemporaryDirectory(prefix=".new-", dir=nearest) as scratch,
    ):
        yield Draft(Path(scratch), target)
        target.mkdir(parents=True, exist_ok=True)
        for child in Path(scratch).iterdir():
            if not os.path.lexists(target / child.name):  # Such as an earlier pytest.ini.
                child.rename(target / child.name)
    update_dockerfile(target, models, extras, release)
    if release := release or dockerfile_release(target):
        for name in models:
            for remark in release_remarks(ModelFolder.read(target / name), release):
                print(f"Warning: {remark}", file=sys.stderr)
