"""Noticing a request parameter that is probably not the one meant.

A hook may read a parameter that nothing declares, and a server does not tell which are declared.
So these are warnings, and only for a name that resembles a known one.
"""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.python_model import PythonModel
from triton_python_model._plugins import is_built_in
from triton_python_model.parameters import Setting, declarations, fold
from triton_python_model.pipeline import Pipeline
from triton_python_model.presets._registry import PRESETS

# Other tools' names that are too unlike ours to be guessed.
_ELSEWHERE = {
    "conf_thres": "confidence",
    "threshold": "confidence",
    "score_threshold": "confidence",
    "nms_threshold": "iou",
}


def parameter_warnings(sent: Iterable[str], loaded: Iterable[LocalModel] = ()) -> Iterator[str]:
    """`loaded` are the models in this process. The built-in presets stand for any others."""
    models = [model for model in loaded if isinstance(model, PythonModel)]
    own = [declarations(type(model.instance), model.config.parameters) for model in models]
    of_presets = [
        declarations(PRESETS.load(e).model) for e in filter(is_built_in, PRESETS.entries())
    ]
    tunable = _tunable(own + of_presets)
    # A pipeline's callees are not loaded yet.
    are_all_here = models and not any(isinstance(model.instance, Pipeline) for model in models)
    taken = _tunable(own) if are_all_here else tunable
    fixed = {fold(name) for found in own for name in found}
    for name in sent:
        if fold(name) in taken:
            continue
        no_effect = f"the parameter {name!r} has no effect unless the model's own code reads it."
        if fold(name) in fixed:
            yield f"{name!r} is a setting, which a request cannot change. Set it in config.pbtxt."
        elif fold(name) in tunable:
            yield no_effect
        elif meant := resembled(fold(name), sorted(tunable)):
            yield f"{no_effect} Did you mean {meant!r}?"


def _tunable(classes: Iterable[Mapping[str, Setting[Any]]]) -> set[str]:
    declared = [item for found in classes for item in found.items()]
    return {fold(name) for name, setting in declared if setting.per_request}


def resembled(name: str, known: list[str]) -> str | None:
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    longer = [other for other in known if len(name) > 2 and other.startswith(name)]
    shorter = [other for other in known if name.startswith(f"{other}_")]
    return next(iter(close + longer + shorter), _ELSEWHERE.get(name))
