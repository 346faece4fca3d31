"""A network that already has a `config.pbtxt`, such as a TensorRT plan. It cannot be run here."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from triton_python_model._local.repository.config import parse_config
from triton_python_model._local.repository.folders import CONFIG_FILE, ModelFolder, version_numbers
from triton_python_model._repository.label_files import names_in_lines
from triton_python_model._repository.network import (
    Batching,
    Signature,
    Source,
    as_tensors,
    config_files_in,
    static_batching,
)
from triton_python_model._repository.pbtxt import DYNAMIC_BATCHING, edited
from triton_python_model._tensors import Size
from triton_python_model._text import read_text
from triton_python_model.backend.config import ModelConfig
from triton_python_model.backend.loading import find_labels
from triton_python_model.errors import ConfigError
from triton_python_model.presets._sources import stated_size
from triton_python_model.presets.kit import Network, Reading, Tensor

_TIED_TO_TENSORRT = (
    "A plan loads only in the version of TensorRT that built it. Build it with the trtexec of the "
    "release that will serve it, on the same kind of GPU."
)


class ConfiguredNetwork(Source):
    was_tried = False

    def __init__(self, path: Path, repository: Path, *, on_gpu: bool = False) -> None:
        """If its folder is already in `repository`, it stays there under its own name."""
        self.path, self.name = path, str(path)
        self._folder = Path(os.path.abspath(path)).parent
        self._text = read_text(path)
        self._config = config = ModelConfig.from_dict(parse_config(self._text, str(path)))
        self.metadata = config.parameters
        if not config.inputs or not config.outputs:
            raise ConfigError(f"{path} must list the network's inputs and outputs")
        inputs, outputs = (
            [replace(spec, dims=config.full(spec.dims), reshape=None) for spec in side.values()]
            for side in (config.inputs, config.outputs)
        )
        self.signature = Signature.of([spec for spec in inputs if not spec.optional], outputs, path)
        if self._folder.parent.resolve() == repository.resolve():
            self.name_in_place = self._folder.name
        is_plan = ModelFolder.read(self._folder, parse_config(self._text)).kind == "tensorrt"
        self.notes = [_TIED_TO_TENSORRT] * is_plan
        if on_gpu:
            self._put_on_gpu(is_plan)

    def _put_on_gpu(self, is_plan: bool) -> None:
        """Make the copy of the config ask for a GPU and for dynamic batching."""
        wanted = parse_config(self._text)
        groups = wanted["instance_group"] or parse_config("instance_group {}")["instance_group"]
        kinds = {group["kind"] for group in groups}
        if "KIND_CPU" in kinds or (self.name_in_place and "KIND_AUTO" in kinds and not is_plan):
            raise ConfigError(
                f"{self.path} lets the network run on the CPU. Give it instance_group "
                "{ kind: KIND_GPU }, or leave out --device gpu."
            )
        for group in groups:
            group["kind"] = group["kind"].replace("AUTO", "GPU")
        wanted["instance_group"] = groups
        if self._config.batched and "sequence_batching" not in wanted:
            usual = parse_config(DYNAMIC_BATCHING)["dynamic_batching"]
            wanted.setdefault("dynamic_batching", usual)
        if not self.name_in_place:
            self._text = edited(self._text, wanted)
        elif "dynamic_batching" in wanted.keys() - self._config.raw.keys():
            note = f"For larger batches, add {DYNAMIC_BATCHING} to {self.path}."
            self.notes = [*self.notes, note]

    def describe(self, known: Network, size: Size | None) -> Network:
        network = replace(
            known,
            inputs=as_tensors(self.signature.inputs),
            metadata=self.metadata,
            side_files=config_files_in(self._folder),
            labels=known.labels or names_in_lines(find_labels(self._config, str(self._folder))),
        )
        has_batch = self._config.batched or self.signature.batch > 1
        outputs = [
            Tensor(spec.name, spec.data_type, (1, *spec.dims[1:]) if has_batch else spec.dims)
            for spec in self.signature.outputs.values()
        ]
        if -1 not in self.signature.size:
            size = self.signature.size
        size = size or stated_size(network) or (640, 640)
        return replace(network, outputs=outputs, input_size=size)

    def batching(self, reading: Reading, size: Size) -> Batching:
        if self._config.batched:
            return Batching(self._config.max_batch_size, "its config says so", is_free=True)
        dims = [self.signature.outputs[output.name].dims for output in reading.outputs]
        return static_batching(self.signature.batch, dims)

    def copy_to(self, folder: Path) -> None:
        """Copy the model's whole folder, since its backend may read any file there."""
        if self.name_in_place:
            return
        folder.mkdir()
        (folder / CONFIG_FILE).write_text(self._renamed_config(folder.name), encoding="utf-8")
        # Without a version the config lies loose, perhaps among files that must not be shipped.
        # A folder with another config holds other models, perhaps the very ones being written.
        for path in self._folder.glob("[!.]*" if version_numbers(self._folder) else "warmup"):
            if path.is_file() and path.name != CONFIG_FILE:
                shutil.copy(path, folder)
            elif path.is_dir() and (path.name.isdigit() or not any(path.rglob(CONFIG_FILE))):
                shutil.copytree(path, folder / path.name)
        if not version_numbers(folder):
            (folder / "1").mkdir()
        for name in {spec.label_filename for spec in self._config.outputs.values()} - {""}:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ConfigError(f"{self.path}: put the label file {name!r} in the model's folder")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if not (folder / name).exists():
                shutil.copyfile(self._folder / name, folder / name)

    def _renamed_config(self, name: str) -> str:
        """A config's name must be its folder's. Only that is changed, so that comments stay."""
        if self._config.name in ("", name):
            return self._text
        wanted = {**parse_config(self._text), "name": name}
        # Tensors have names too. The right one is the one whose change alters nothing else.
        for found in re.finditer(r"""\bname\s*:\s*("[^"\n]*"|'[^'\n]*')""", self._text):
            text = f'{self._text[: found.start(1)]}"{name}"{self._text[found.end() :]}'
            if parse_config(text) == wanted:
                return text
        raise ConfigError(f"{self.path}: remove the model's name, which its folder will give")
