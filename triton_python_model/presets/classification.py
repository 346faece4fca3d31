"""Classifiers."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np

from triton_python_model import Classification, Context, Inputs, PostClassificationModel, Setting
from triton_python_model.errors import ConfigError
from triton_python_model.labels import Labels
from triton_python_model.ops.scores import are_probabilities, finite, sigmoid, softmax
from triton_python_model.presets import TorchvisionPreprocess, kit
from triton_python_model.presets.kit import Shape

_EXPECTED = kit.Expected(1, "one tensor of logits, [classes]", needs_geometry=False)
_SCORES_NAME = re.compile("logit|prob|softmax|class", re.IGNORECASE)
_IMAGENET_CLASSES = (1000, 1001)
_LINEAR = ("Gemm", "MatMul", "Conv")  # A graph that ends in one of these gives logits.


class SoftmaxClassification(PostClassificationModel):
    """Takes logits [classes], and applies a softmax or, with `multi_label`, a sigmoid.

    Set `softmax` to false if the network already ends in either.
    """

    softmax = Setting(bool, True)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, partial(_fits, self))

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Classification:
        (tensor,) = kit.tensors_of(self, inputs)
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
        return Classification(scores=sigmoid(values) if self.multi_label else softmax(values))


def _fits(model: SoftmaxClassification, shape: Shape) -> bool:
    sizes = [size for size in shape if size not in (1, -1)]
    if len(sizes) == 1:
        kit.labels_of(model).expect(sizes[0])
        return True
    # The softmax of a single logit is always 1.
    return not sizes and (-1 in shape or not model.softmax or model.multi_label)


def _read(network: kit.Network) -> kit.Reading | None:
    scores = network.outputs[0] if len(network.outputs) == 1 else network.output("logits")
    if scores is None or not scores.length or network.task not in (None, "classify"):
        return None
    if len(network.outputs) > 1 and not scores.is_vector:  # A detector's logits, for one query.
        return None
    if not network.task:
        head = "ForImageClassification"
        network = kit.without_foreign_side_files(network, head, [scores.length])
    classes = kit.class_names(network)
    evidence = _evidence(network, scores, classes)
    if network.labels and not evidence:
        classes.expect(scores.length)
    usual = kit.preprocessing_from(kit.ASSUMED, TorchvisionPreprocess, size=224)
    settings = (kit.stated_preprocessing(network) or usual) | _activation(network, scores)
    for_client = kit.client_parameters(network, "classify", classes.names) if network.task else {}
    return kit.Reading(evidence, [scores], settings, classes, for_client)


def _evidence(network: kit.Network, scores: kit.Tensor, classes: Labels) -> str | None:
    if network.task:
        return "its metadata has the task classify"
    if "ForImageClassification" in (architecture := network.architecture):
        return f"config.json has the architecture {architecture}"
    config = network.side_file("config.json")
    if "pretrained_cfg" in config and config.get("num_classes") == scores.length:  # timm's
        return "config.json has as many classes as it has scores"
    if len(classes.names) == scores.length:
        return f"it has a score for each name in {classes.source}"
    if _sums_to_one(scores):
        return "its scores sum to 1"
    if _SCORES_NAME.search(scores.name):
        return f"its output is a vector named {scores.name!r}"
    return "it has a score for each ImageNet class" if scores.length in _IMAGENET_CLASSES else None


def _sums_to_one(scores: kit.Tensor) -> bool:
    if scores.values is None or not scores.is_float or not are_probabilities(scores.values):
        return False
    return bool(abs(scores.values.sum(dtype=np.float64) - 1) < 0.01)


def _activation(network: kit.Network, scores: kit.Tensor) -> kit.Settings:
    if network.task:
        return kit.settings_from("ultralytics' graph includes the softmax", softmax=False)
    stated: kit.Settings = {}
    if network.architecture:
        problem = network.side_file("config.json").get("problem_type")
        if problem == "regression":
            return kit.settings_from("config.json", softmax=False)
        if problem == "multi_label_classification" or (scores.length == 1 and not problem):
            stated = kit.settings_from("config.json", multi_label=True)
    # Whatever its output is called, someone may have put the activation in the graph.
    if scores.operator == "Sigmoid":
        return kit.settings_from("its graph ends in Sigmoid", softmax=False, multi_label=True)
    if scores.values is None:
        return stated | kit.settings_from(kit.ASSUMED, softmax=True)
    if scores.operator == "Softmax":
        return kit.settings_from("its graph ends in Softmax", softmax=False)
    if scores.operator in _LINEAR or not are_probabilities(scores.values):
        return stated | kit.settings_from(kit.TRIAL, softmax=True)
    if _sums_to_one(scores) and not stated:
        return kit.settings_from("the test run's scores sum to 1", softmax=False)
    # Small logits look like probabilities. Sending them unchanged keeps their order either way.
    return stated | kit.settings_from(kit.ASSUMED, softmax=False)


PRESET = kit.Preset("a classifier", SoftmaxClassification, _EXPECTED.text, _read)
