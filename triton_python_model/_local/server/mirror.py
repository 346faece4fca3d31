"""A repository as the local server can load it. The user's files are never changed."""

import re
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from triton_python_model._local.repository import folders
from triton_python_model._local.repository.config import as_pbtxt, parse_config
from triton_python_model._local.repository.folders import CONFIG_FILE, ONNX, ModelFolder
from triton_python_model._text import read_text
from triton_python_model.errors import ConfigError

# Triton 24.10 pastes a model's path into a shell command, and its Python reads only ASCII names.
PLAIN_PATH = re.compile(r"[\w./+@-]+", re.ASCII)


class Mirror:
    """`path` is the repository itself or, if Triton could not load that, a folder of links."""

    def __init__(self, repository: Path, folder: Path, *, has_a_gpu_backend: bool) -> None:
        self._repository, self._has_a_gpu_backend = repository, has_a_gpu_backend
        self._configs: dict[Path, tuple[int, str | None, set[str]]] = {}
        models = folders.model_paths(repository)
        self.moved_to_cpu = [model.name for model in models if self._must_move(model)]
        is_plain = PLAIN_PATH.fullmatch(str(repository)) and not folders.clutter(repository)
        self._is_needed = not is_plain or any(map(self._own_files, models))
        self.path = folder if self._is_needed else repository
        if self._is_needed:
            self._follow()

    @contextmanager
    def following(self) -> Iterator[None]:
        """Keep up with the repository, to which an update adds models."""

        def follow() -> None:
            while self._is_needed and not is_over.wait(0.1):
                with suppress(OSError, ConfigError):  # It is being changed.
                    self._follow()

        is_over, thread = threading.Event(), threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()

    def _follow(self) -> None:
        """Link what the repository has gained, and unlink what it has lost."""
        everything = self._repository.iterdir()
        children = [path for path in everything if folders.is_model_folder(path) or path.is_file()]
        own = {file: data for child in children for file, data in self._own_files(child).items()}
        self._fill(self.path, children, own)

    def _fill(self, folder: Path, originals: list[Path], own: Mapping[Path, bytes]) -> None:
        """Link each original, except the `own` files and the folders that lead to them."""
        real = {path for file in own for path in (file, *file.parents)}.intersection(originals)
        _link(folder, originals, left_to_us=[path.name for path in real])
        for path in sorted(real, key=lambda path: path.name == CONFIG_FILE):  # It names the others.
            copy = folder / path.name
            if path not in own:
                self._fill(copy, list(path.iterdir()), own)
            elif not copy.exists() or copy.read_bytes() != own[path]:
                draft = self.path.with_name(CONFIG_FILE)  # Triton may be polling.
                draft.write_bytes(own[path])
                draft.replace(copy)

    def _own_files(self, model: Path) -> dict[Path, bytes]:
        """The config that the server needs in place of the model's, if any, and its label files.

        Triton refuses a link to a label file, since that leads out of the model's folder.
        """
        if not (file := model / CONFIG_FILE).is_file():
            return {}
        stamp = file.stat().st_mtime_ns
        if model not in self._configs or self._configs[model][0] != stamp:
            text = read_text(file) if folders.has_byte_order_mark(file) else None
            if self._must_move(model):
                config = parse_config(read_text(file))
                for group in config["instance_group"]:
                    group |= {"kind": "KIND_CPU", "gpus": [], "secondary_devices": []}
                text = as_pbtxt(config)
            names: set[str] = set()
            with suppress(ConfigError):  # Triton says what is wrong with it.
                names = {output["label_filename"] for output in parse_config(text or "")["output"]}
            self._configs[model] = stamp, text, names
        _, text, names = self._configs[model]
        labels = {path: path.read_bytes() for name in names if (path := model / name).is_file()}
        return labels | {file: text.encode()} if text else {}

    def _must_move(self, model: Path) -> bool:
        """NVIDIA's wheel has only our ONNX backend, which runs on the CPU."""
        with suppress(ConfigError):  # Triton says what is wrong with it.
            folder = ModelFolder.read(model)
            return not self._has_a_gpu_backend and folder.kind == ONNX and folder.asks_for_a_gpu
        return False


def _link(folder: Path, targets: list[Path], left_to_us: list[str]) -> None:
    """Make the folder hold only a link to each target. Names in `left_to_us` are untouched."""
    folder.mkdir(exist_ok=True)
    links = {target.name: target for target in targets if target.name not in left_to_us}
    for item in folder.iterdir():
        if item.is_symlink() and item.name not in links:
            item.unlink()
        elif not item.is_symlink() and item.name not in left_to_us:
            shutil.rmtree(item) if item.is_dir() else item.unlink()
    for name, target in links.items():
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(target)
