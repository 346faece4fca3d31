"""Writing a new version's files, outside the repository."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from triton_python_model._local.repository.folders import CONFIG_FILE, version_numbers
from triton_python_model._local.repository.onnx_file import external_files
from triton_python_model._tools.check.weights import RECORD
from triton_python_model._tools.new.create import label_lines, write_examples
from triton_python_model._tools.new.onnx_network import OnnxNetwork
from triton_python_model._tools.update.configs import LABEL_FILE, as_text, new_configs
from triton_python_model._tools.update.difference import Difference
from triton_python_model._tools.update.switching import pinned


def write_version(change: Difference, root: Path) -> tuple[int, dict[str, str]]:
    """Its folder, with its config in it, and a copy of each step.

    This gives its number, and the names of those copies.
    """
    now, names, plan = change.now, change.now.names, change.plan
    assert isinstance(plan.source, OnnxNetwork)
    number, copies = free_names(now.repository / names.ensemble, names[:3])
    configs, own = new_configs(change, number), root / names.ensemble / str(number)
    examples = [file.name for file in now.examples]
    if now.is_one_model:
        copies, weights = {}, own
        old = [now.weights.name, *external_files(now.weights), RECORD, CONFIG_FILE, LABEL_FILE]
        copy_folder(now.weights.parent, own, [*old, *examples])
    else:
        own.mkdir(parents=True)
        for step, copy in copies.items():
            kept = None if step == names.network else now.versions[step]
            others = [str(n) for n in version_numbers(now.repository / step) if n != kept]
            copy_folder(now.repository / step, root / copy, [*others, *examples])
        weights = root / copies[names.network] / str(now.versions[names.network])
    plan.source.copy_to(weights)

    folders = {step: root / copy for step, copy in copies.items()} | {names.ensemble: own}
    for model, folder in folders.items():
        text = as_text(change, model, configs[model], copies)
        text = pinned(text, number) if folder == own else text
        (folder / CONFIG_FILE).write_text(text, encoding="utf-8")
        has_labels = model == names.post or any(
            o["label_filename"] for o in configs[model]["output"]
        )
        if has_labels and plan.reading.classes.names and (change.has_new_names or now.is_one_model):
            (folder / LABEL_FILE).write_text(label_lines(plan), encoding="utf-8")
        if model == names.pre:
            write_examples(folder, plan)
            for file in [] if plan.examples or change.has_new_pixels else now.examples:
                shutil.copyfile(file, folder / file.name)
    return number, copies


def free_names(entry: Path, steps: Iterable[str]) -> tuple[int, dict[str, str]]:
    """The model's next version, and the name that each step would have in it."""
    numbers = version_numbers(entry)
    stems = {step: re.sub(f"_v({'|'.join(map(str, numbers))})$", "", step) for step in steps}
    number = numbers[-1] + 1
    while any(entry.with_name(f"{stem}_v{number}").exists() for stem in stems.values()):
        number += 1
    return number, {step: f"{stem}_v{number}" for step, stem in stems.items()}


def copy_folder(source: Path, target: Path, left_out: list[str]) -> None:
    def ignored(folder: str, _: list[str]) -> list[str]:
        return ["__pycache__", *(left_out if Path(folder) == source else ())]

    shutil.copytree(source, target, ignore=ignored)
