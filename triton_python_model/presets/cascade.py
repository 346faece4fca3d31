"""Find objects with one model, and ask another about each."""

import difflib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from triton_python_model import Context, Pipeline, Setting, View
from triton_python_model.errors import ConfigError
from triton_python_model.formats import Objects, result_classes
from triton_python_model.formats.fields import Box, Label
from triton_python_model.presets import kit


class Cascade(Pipeline):
    """Runs the model `first`, then `second` on a crop of each object, or only of `crop_classes`.

    Each crop's result becomes an attribute named after the second model. A request's parameters go
    to `first`, and those named `SECOND.parameter` go to the second model.
    """

    first = Setting(str, "", required=True)
    second = Setting(str, "", required=True)
    crop_classes = Setting(tuple[str, ...], ())
    margin = Setting(float, 0.0, minimum=0, maximum=10)

    def process_image(self, image: View, context: Context) -> Objects:
        found = self.call(self.first, image, self.request_parameters)
        if not isinstance(found, Objects) or found.values_of(Box) is None:
            raise ConfigError(
                f"model {self.first!r} gives {found.task}, which has no boxes to crop"
            )
        rows = np.arange(len(found))
        if self.crop_classes:
            if found.values_of(Label) is None:
                raise ConfigError(f"crop_classes is set, but {found.task} has no classes")
            rows = rows[[label in self.crop_classes for label in found.values_of(Label)]]
        # `first` may be a cascade that has asked the same model about other classes.
        answers: list[Any] = list(found.attributes.get(self.second, [None] * len(found)))
        crops = image.crops(found[rows], self.margin)
        results = self.call(self.second, crops, self.parameters_for(self.second))
        for row, answer in zip(rows, results, strict=True):
            answers[row] = answer
        return found.with_attributes(**{self.second: answers})

    def callees(self) -> Mapping[str, Collection[str]]:
        return {
            self.second: [result.task for result in result_classes()],
            self.first: [result.task for result in result_classes(Box)],
        }

    def task_and_labels(self, of: Callable[[str], Any]) -> Any:
        task, labels = of(self.first)
        names = [labels.name(index) for index in range(len(labels))]
        # A misspelt class would never be cropped, and nothing would say so.
        faults = [
            f"crop_classes has {wanted!r}, which {self.first!r} lacks. "
            f"The closest names are {difflib.get_close_matches(wanted, names, n=3, cutoff=0)}."
            for wanted in self.crop_classes
            if names and wanted not in names
        ]
        if faults:
            raise ConfigError(" ".join(faults))
        return task, labels


def _assemble(parts: kit.Parts) -> kit.Assembly | None:
    first, second = parts.chosen.get("first"), parts.chosen.get("second")
    if parts.networks or parts.labels or not (first and second):
        return None
    return kit.Assembly("cascade", f"asks {second} about each object of {first}.")


_EXPECTS = "two models of the repository, as --cascade FIRST SECOND, and no file"
PRESET = kit.Preset("a cascade", Cascade, _EXPECTS, assemble=_assemble)
