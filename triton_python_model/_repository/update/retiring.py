"""Moving what only other versions use to where Triton does not load it, and nobody edits it."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from triton_python_model._local.repository.config import parse_config
from triton_python_model._local.repository.folders import CONFIG_FILE, model_paths
from triton_python_model._repository.config_text import edited
from triton_python_model._repository.dockerfile import stop_copying
from triton_python_model._repository.saving import replace_file
from triton_python_model._repository.update.polling import wait_until_polled
from triton_python_model._repository.versions import (
    RETIRED,
    kept_configs,
    names_kept,
    names_used_by,
    shared_files,
)
from triton_python_model._text import read_text


def retire(entry: Path) -> list[str]:
    """Move aside what the model's version in service does not use. Gives the lines to print.

    It may be cut off and run again.
    """
    repository, unused = entry.parent, names_kept(entry) - names_used_by(entry / CONFIG_FILE)
    leaving = [path for path in model_paths(repository) if path.name in unused]
    staying = [path for path in model_paths(repository) if path not in (entry, *leaving)]
    mentioned = {name for path in staying for name in _names_in(path)}
    leaving = [path for path in leaving if path.name not in mentioned]
    files = list(shared_files(entry))
    if leaving or files:  # Triton unloads what is gone before it loads what is new.
        wait_until_polled(entry)

    for config, key, file in files:
        own = f"{config.parent.name}/{file.name}"
        shutil.copyfile(file, entry / own)
        wanted = parse_config(text := read_text(config))
        wanted["parameters"][key] = {"string_value": own}
        for output in wanted["output"]:
            output["label_filename"] = output["label_filename"] and own
        replace_file(config, edited(text, wanted).encode())
    for _, _, file in files:
        file.unlink(missing_ok=True)
    names = [path.name for path in leaving]
    stop_copying(repository, names)
    for path in leaving:
        (entry / RETIRED).mkdir(exist_ok=True)
        path.rename(entry / RETIRED / path.name)
    where = f"{entry.name}/{RETIRED}"
    return [f"Moved to {where}, where Triton does not load them: {', '.join(names)}."] * bool(names)


def _names_in(model: Path) -> Iterator[str]:
    """What this model may call or read: each string, or part of a path, in its configs and code."""
    code = [*model.glob("*.py"), *model.glob("[0-9]*/**/*.py")]
    for file in (*model.glob(CONFIG_FILE), *kept_configs(model), *code):
        yield from re.findall(r"""["'/]([\w.-]+)(?=["'/])""", file.read_text("utf-8", "replace"))
