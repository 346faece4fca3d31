"""Where a model keeps the versions that are out of service, for rolling back.

Such a version has its config in its own folder, where Triton does not read it. The models that
only it calls lie in `RETIRED`, within the model's folder, where Triton does not load them.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from triton_python_model._local.repository.config import parse_config
from triton_python_model._local.repository.ensembles import names_in_use
from triton_python_model._local.repository.folders import CONFIG_FILE
from triton_python_model._text import read_text
from triton_python_model.backend.config import ModelConfig
from triton_python_model.errors import ConfigError

RETIRED = ".retired"


def kept_configs(model: Path) -> list[Path]:
    return sorted(model.glob(f"[0-9]*/{CONFIG_FILE}"))


def names_used_by(config: Path) -> set[str]:
    """The names of an ensemble's steps, or a pipeline's settings, which may name callees."""
    return set(names_in_use(_read(config)))


def names_kept(model: Path) -> set[str]:
    """The names that the model's out-of-service versions use."""
    return {name for config in kept_configs(model) for name in names_used_by(config)}


def own_files(model: Path) -> Iterator[tuple[str, str, str]]:
    """The files that the version in service has in its own folder, such as `2/labels.txt`.

    For each: the setting that names it, its path, and its bare name.
    """
    for key, value in _read(model / CONFIG_FILE).parameters.items():
        if (found := re.fullmatch(r"\d+/([^/]+)", value)) and (model / value).is_file():
            yield key, value, found[1]


def shared_files(model: Path) -> Iterator[tuple[Path, str, Path]]:
    """The files beside the config that look as if they were in service, but are other versions'.

    For each: that version's config, the setting that names the file, and the file.
    """
    for key, _, usual in own_files(model):
        for config in kept_configs(model):
            name = _read(config).parameters.get(key, usual)
            if "/" not in name and (model / name).is_file():
                yield config, key, model / name


def _read(config: Path) -> ModelConfig:
    with suppress(ConfigError):  # `check` says so, and so would going back.
        return ModelConfig.from_dict(parse_config(read_text(config)))
    return ModelConfig.from_dict(parse_config(""))
