"""The new version's class names, and what depends on their order."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from triton_python_model._local.fake.monitoring import diverted_log
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._repository.layouts import InService
from triton_python_model._repository.onnx_file import stated_names
from triton_python_model.client.predictor import Predictor
from triton_python_model.errors import ConfigError
from triton_python_model.formats.base import Json
from triton_python_model.labels import Labels
from triton_python_model.parameters import split_list
from triton_python_model.presets.kit import Settings
from triton_python_model.testing.compare import Tolerances, pairs_of

UNNAMED = "the new file does not name its classes"


def class_names(now: InService, found: Labels, *, is_given: bool) -> tuple[Labels, list[str]]:
    """And any warning."""
    names = now.labels.names
    if is_given:
        return found, []
    if not found.names or found.source == "the family":
        warning = f"{UNNAMED}, so the old names stay. If it has another order, pass --labels."
        return now.labels, [warning] if len(names) > 1 else []
    # The user may have renamed the old file's classes. Each keeps that name, wherever it now is.
    stated = stated_names(now.weights, as_recorded=True)
    if stated == list(found.names) and stated_names(now.weights) == stated and names:
        return now.labels, []
    renamed = dict(zip(stated, names, strict=True)) if len(stated) == len(names) else {}
    own = tuple(name if name in names else renamed.get(name, name) for name in found.names)
    return Labels(own, found.source), []


def with_moved_indices(settings: Settings, old: Labels, new: Labels) -> Settings:
    """Those that give a class by its index, with the index that the class now has."""

    def moved(key: str, item: str) -> str:
        found = re.fullmatch(r"\s*([0-9]+)\s*(=.*)?", item)
        if not found or found[1] in old.names or int(found[1]) >= len(old):
            return item
        if new.names.count(name := old.name(int(found[1]))) != 1:
            raise ConfigError(
                f"{key} has the index {found[1]}, which was {name!r}. The new names do not have "
                f"that once, so say what it should be with --set {key}=..."
            )
        return f"{new.names.index(name)}{found[2] or ''}"

    changed = {}
    for key in settings.keys() & {"classes", "class_confidence"} if old.names != new.names else ():
        before = list(map(str, split_list(settings[key].value)))
        if (items := [moved(key, item) for item in before]) != before:
            text = json.dumps(items) if "," in "".join(items) else ",".join(items)
            changed[key] = settings[key]._replace(value=text)
    return changed


def refuse_other_classes(old: Path, new: Path, photos: Sequence[Path]) -> None:
    """For names that were only assumed to hold: the same objects must mostly keep theirs."""

    def entries(model: Path) -> list[Json]:
        with Runner(model.parent) as runner, diverted_log(lambda _: None):
            predictor = Predictor(runner.model(model.name))
            return [predictor.predict(photo)["task_outputs"][0] for photo in photos]

    pairs = [
        p
        for a, b in zip(entries(old), entries(new), strict=True)
        for p in pairs_of(a, b, Tolerances())
    ]
    names = [(p.a["category"], p.b["category"]) for p in pairs if p.a and p.b and "category" in p.a]
    others = [pair for pair in names if pair[0] != pair[1]]
    if len(others) > max(1, len(names) / 2):
        raise ConfigError(
            f"{UNNAMED}, and with the old names it would call {len(others)} of {len(names)} things "
            f"something else, such as {others[0][1]!r} for {others[0][0]!r}. Pass its names with "
            "--labels, even if they are the same."
        )
