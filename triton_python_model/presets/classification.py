"""Classifiers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial

import numpy as np

from triton_python_model._tensors import Shape
from triton_python_model.backend import Context, Inputs
from triton_python_model.errors import ConfigError
from triton_python_model.ops.scores import are_probabilities, finite, sigmoid, softmax
from triton_python_model.parameters import Setting, is_true
from triton_python_model.presets import sources
from triton_python_model.presets.inputs import Expected, labels_of, tensors_of
from triton_python_model.presets.preprocessing import TorchvisionPreprocess
from triton_python_model.presets.recognition import (
    ASSUMED,
    TRIAL,
    ClassNames,
    Network,
    Output,
    Preset,
    Reading,
    Settings,
    preprocessing_from,
    settings_from,
)
from triton_python_model.presets.sources import timm, transformers, ultralytics
from triton_python_model.task.classification import Classification, PostClassificationModel

_EXPECTED = Expected(1, "one tensor of logits, [classes]", needs_geometry=False)
_SCORES_NAME = re.compile("logit|prob|softmax|class", re.IGNORECASE)
_IMAGENET_CLASSES = (1000, 1001)
_TOO_MANY_FOR_CHANCE = 8  # So many logits do not all lie between 0 and 1.


class SoftmaxClassification(PostClassificationModel):
    """Logits to probabilities: by a softmax or, with `multi_label`, by sigmoids.

    Set `softmax` to false if the network ends in either itself.
    """

    softmax = Setting(bool, True)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, partial(_fits, self))

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Classification:
        (tensor,) = tensors_of(self, inputs)
        if not _fits(self, tensor.shape):
            raise _EXPECTED.misfit(tensor.shape)
        values = finite(tensor, "the logits").ravel()
        if not self.softmax:
            return Classification(scores=values)
        if tensor.dtype.kind != "f":
            raise ConfigError(
                f"{tensor.dtype} scores are quantised, so their softmax would be wrong. Dequantise "
                "them in the network, or set 'softmax' to false to send them as they are."
            )
        return Classification(scores=sigmoid(values) if _is_multi_label(self) else softmax(values))


def _is_multi_label(model: SoftmaxClassification) -> bool:
    return bool(model._triton_driver.config_only("multi_label"))


def _fits(model: SoftmaxClassification, shape: Shape) -> bool:
    sizes = [size for size in shape if size not in (1, -1)]
    if len(sizes) == 1:
        labels_of(model).expect(sizes[0])
        return True
    # The softmax of a single logit is always 1.
    return not sizes and (-1 in shape or not model.softmax or _is_multi_label(model))


def _read(network: Network) -> Reading | None:
    scores = network.outputs[0] if len(network.outputs) == 1 else network.output("logits")
    if scores is None or not scores.length or ultralytics.task(network) not in (None, "classify"):
        return None
    if len(network.outputs) > 1 and not scores.is_vector:  # A detector's logits, for one query.
        return None
    if not ultralytics.task(network):
        head = "ForImageClassification"
        network = sources.without_foreign_side_files(network, head, [scores.length])
    classes = sources.class_names(network)
    evidence = _evidence(network, scores, classes)
    usual = preprocessing_from(ASSUMED, TorchvisionPreprocess, size=224)
    settings = (sources.stated_preprocessing(network) or usual) | _activation(network, scores)
    for_client = {}
    if ultralytics.task(network):
        for_client = ultralytics.client_parameters(network, "classify", classes.names)
    return Reading(evidence, [scores], settings, classes, for_client)


def _evidence(network: Network, scores: Output, classes: ClassNames) -> str | None:
    if ultralytics.task(network):
        return "its metadata has the task classify"
    if "ForImageClassification" in (architecture := transformers.architecture(network)):
        return f"{transformers.MODEL_FILE} has the architecture {architecture}"
    if timm.class_count(network) == scores.length:
        return f"{timm.FILE} has as many classes as it has scores"
    if len(classes.names) == scores.length:
        return f"it has a score for each name in {classes.source}"
    if _sums_to_one(scores):
        return "its scores sum to 1"
    if _SCORES_NAME.search(scores.name):
        return f"its output is a vector named {scores.name!r}"
    return "it has a score for each ImageNet class" if scores.length in _IMAGENET_CLASSES else None


def _sums_to_one(scores: Output) -> bool:
    if scores.values is None or not scores.is_float or not are_probabilities(scores.values):
        return False
    return bool(abs(scores.values.sum(dtype=np.float64) - 1) < 0.01)


def _activation(network: Network, scores: Output) -> Settings:
    if ultralytics.task(network):
        return settings_from("ultralytics' graph has its own", softmax=False)
    stated: Settings = {}
    if transformers.architecture(network):
        problem = transformers.model_key(network, "problem_type")
        if problem == "regression":
            return settings_from(transformers.MODEL_FILE, softmax=False)
        if problem == "multi_label_classification" or (scores.length == 1 and not problem):
            stated = settings_from(transformers.MODEL_FILE, multi_label=True)
    # Whatever its output is called, someone may have put the activation in the graph.
    if scores.values is None:
        return stated | settings_from(ASSUMED, softmax=True)
    if _sums_to_one(scores) and not stated:
        return settings_from("the trial's scores sum to 1", softmax=False)
    if not are_probabilities(scores.values):
        return stated | settings_from(TRIAL, softmax=True)
    is_multi_label = bool(stated) or is_true(network.chosen.get("multi_label"))
    are_many = scores.values.size >= _TOO_MANY_FOR_CHANCE and np.ptp(scores.values) > 0
    if (is_multi_label or are_many) and "softmax" not in network.chosen:
        raise ConfigError(
            "the trial's scores lie between 0 and 1 but do not sum to 1. If the network ends in "
            "sigmoids, pass --set softmax=false --set multi_label=true. If it gives logits, pass "
            "--set softmax=true."
        )
    return stated | settings_from(ASSUMED, softmax=True)


PRESETS = (
    Preset("softmax-classification", "a classifier", SoftmaxClassification, _EXPECTED.text, _read),
)
