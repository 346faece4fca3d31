"""DETR and its relatives that give logits and boxes for a fixed number of queries."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np

from triton_python_model import Context, Inputs, PreImageModel, Setting
from triton_python_model.errors import ConfigError, ResultError
from triton_python_model.labels import Labels
from triton_python_model.ops.boxes import cxcywh_to_xyxy
from triton_python_model.ops.scores import above, are_probabilities, finite, sigmoid, softmax
from triton_python_model.presets import TorchvisionPreprocess, kit
from triton_python_model.presets.kit import Array, Shape
from triton_python_model.task.detection import Detections, PostDetectionModel

_EXPECTED = kit.Expected(
    2, "logits [queries, classes], then boxes [queries, 4] as cx, cy, w, h from 0 to 1"
)
_BOXES_NAME = re.compile("box|^dets$", re.IGNORECASE)


class DetrPreprocess(PreImageModel):
    """Resizes the shorter side to 800 and the longer to at most 1333, as transformers does."""

    resize = "shortest_edge"
    size = (800,)
    max_size = 1333
    mean = TorchvisionPreprocess.mean
    std = TorchvisionPreprocess.std


class DetrDetection(kit.ObjectSettings, PostDetectionModel):
    """Takes logits [queries, classes] and normalised cxcywh boxes [queries, 4].

    With the `activation` "softmax", the last class means no object. With "sigmoid" (RT-DETR,
    RF-DETR), a query is reported once for each class above `confidence`.
    """

    activation = Setting(str, choices=("softmax", "sigmoid"))

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, partial(_fits, self))

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Detections:
        arrays = kit.tensors_of(self, inputs)
        first, second = (finite(_EXPECTED.one_image(array, rank=2)) for array in arrays)
        if not _fits(self, first.shape, second.shape):
            raise _EXPECTED.misfit(first.shape, second.shape)
        is_swapped = _boxes_come_first(first.shape, second.shape, kit.tensor_names(self)[0])
        logits, boxes = (second, first) if is_swapped else (first, second)
        if not _are_fractions(boxes):
            raise ResultError(
                f"the boxes should be from 0 to 1, not from {boxes.min():g} to {boxes.max():g}. "
                "The tensor has another layout, or holds logits."
            )
        if self.activation == "sigmoid":
            table = sigmoid(logits)
            pairs = above(table, kit.lowest_confidence(self, context))
            queries, classes = np.divmod(pairs, table.shape[1])
        else:
            table = softmax(logits)[:, :-1]
            queries, classes = np.arange(len(table)), table.argmax(axis=1)
        xyxy, scores = cxcywh_to_xyxy(boxes[queries]), table[queries, classes]
        picked = kit.pick_finished(self, context, xyxy, scores, classes)
        return kit.detections_of(context, picked, normalized=True)


def _boxes_come_first(first: Shape, second: Shape, first_name: str) -> bool:
    """With four logits, only the tensors' names tell them from the boxes."""
    return first[1] == 4 and (second[1] != 4 or bool(_BOXES_NAME.search(first_name)))


def _are_fractions(boxes: Array) -> bool:
    """Whether boxes are normalised. A few of RF-DETR's exceed 1; most pixels or logits would."""
    is_outside = ((boxes < -0.01) | (boxes > 1.01)).any(axis=1)
    return np.count_nonzero(is_outside) <= len(boxes) / 2 or np.abs(boxes - 0.5).max() < 0.6


def _fits(model: DetrDetection, *shapes: Shape) -> bool:
    logits, boxes = (kit.per_image(shape, rank=2) for shape in shapes)
    if logits is None or boxes is None:
        return False
    if _boxes_come_first(logits, boxes, kit.tensor_names(model)[0]):
        logits, boxes = boxes, logits
    if boxes[1] not in (4, -1) or len({boxes[0], logits[0]} - {-1}) > 1:
        return False
    labels, columns = kit.labels_of(model), logits[1]
    if columns not in (-1, len(labels)):
        labels.expect(columns if model.activation == "sigmoid" else columns - 1)
    elif columns == len(labels) and model.activation is None:
        raise ConfigError(
            f"there is a label for each of the {columns} logits. Set the parameter "
            "'activation' to sigmoid (RT-DETR), or to softmax if the last means no object."
        )
    return True


def _read(activation: str, network: kit.Network) -> kit.Reading | None:
    """Recognise a DETR. `activation` is the preset's default, unless the network shows another."""
    outputs = _logits_and_boxes(network)
    if not outputs:
        return None
    if [output.name for output in outputs] == ["labels", "dets"]:
        return _read_rf_detr(activation, network, outputs)
    count = outputs[0].shape[-1]
    network = kit.without_foreign_side_files(network, "ForObjectDetection", (count, count - 1))
    shown = _shown_activation(network, outputs[0])
    if activation == "sigmoid" and not shown and _last_class_is_everywhere(outputs[0]):
        raise ConfigError(
            "with sigmoids, most queries would be objects of the last class, so that class seems "
            "to mean no object. If it does not, set the parameter 'activation' to sigmoid."
        )
    evidence = None
    final, source = shown or (activation, kit.DEFAULT)
    if shown and final == activation:
        evidence = f"it has queries of a box and logits, and {source}"
    if final == "softmax":
        _refuse_ids_from_one(network, outputs[0])
        usual = kit.preprocessing_from(kit.ASSUMED, DetrPreprocess)
    else:
        usual = kit.preprocessing_from(kit.ASSUMED, size=640)
    pixels = kit.stated_preprocessing(network) or usual
    settings = pixels | kit.settings_from(source, activation=final)
    return kit.Reading(evidence, outputs, settings, kit.class_names(network))


def _shown_activation(network: kit.Network, logits: kit.Tensor) -> tuple[str, str] | None:
    """Return the activation and its source, if known. A softmax has one logit more than there are
    classes, for "no object".
    """
    if "activation" in network.chosen:
        return (network.chosen["activation"], "--set names their activation")
    count = logits.shape[-1]
    stated = len(kit.class_names(kit.Network(side_files=network.side_files)))
    if stated and count - stated in (0, 1):
        return ("softmax" if count > stated else "sigmoid", "config.json counts its classes")
    # A user's list may be one short, or name "no object" too. So it does not count by itself.
    if logits.values is not None and len(network.labels) == count - 1:
        no_object = softmax(logits.values.reshape(-1, count))[:, -1]
        if np.median(no_object) > 0.9:
            return ("softmax", "in the test run most queries found no object")
    return None


def _refuse_ids_from_one(network: kit.Network, logits: kit.Tensor) -> None:
    """Reject ids from 1: with a spare logit, the first class could be column 0 or column 1."""
    names = network.labels[1:]
    if network.first_label and len(network.labels) == logits.shape[-1] and all(names):
        raise ConfigError(
            f"the ids in --labels begin at 1, and {names[0]!r} may be the network's column 0 or 1: "
            "training code differs in this, as do releases of RF-DETR. Give --labels a text file "
            f"with a name on each line. For column 0, begin it with {names[0]!r}; for column 1, "
            "put a line such as 'unused' first."
        )


def _last_class_is_everywhere(logits: kit.Tensor) -> bool:
    return logits.values is not None and bool(np.median(sigmoid(logits.values[..., -1])) > 0.9)


def _read_rf_detr(activation: str, network: kit.Network, outputs: list[kit.Tensor]) -> kit.Reading:
    _refuse_ids_from_one(network, outputs[0])
    classes = kit.class_names(network, from_side_files=False)
    if classes.names and len(classes.names) == outputs[0].shape[-1] - 1:
        # It has one logit more than it has classes, and gives that one this name.
        classes = Labels((*classes.names, "__background__"), classes.source)
    usual = TorchvisionPreprocess
    settings = kit.preprocessing_from(
        kit.ASSUMED, size=560, interpolation="exact_bilinear", mean=usual.mean, std=usual.std
    )
    settings |= kit.settings_from("RF-DETR", activation="sigmoid")
    evidence = "it has RF-DETR's outputs, dets and labels" if activation == "sigmoid" else None
    return kit.Reading(evidence, outputs, settings, classes)


def _logits_and_boxes(network: kit.Network) -> list[kit.Tensor]:
    named = [network.output("logits", "pred_logits"), network.output("pred_boxes")]
    pair = [output for output in named if output] if all(named) else list(network.outputs)
    shapes = [shape for output in pair if output.is_float and (shape := output.dims(rank=2))]
    if len(pair) != 2 or len(shapes) != 2 or shapes[0][0] != shapes[1][0]:
        return []
    if _boxes_come_first(shapes[0], shapes[1], pair[0].name):
        pair.reverse()
    boxes = pair[1]
    values = boxes.values if boxes.shape[-1] == 4 else None
    has_boxes = values is None or _are_fractions(values.reshape(-1, 4))
    return pair if boxes.shape[-1] in (4, -1) and has_boxes and not _are_scored(*pair) else []


def _are_scored(logits: kit.Tensor, boxes: kit.Tensor) -> bool:
    """Whether these are probabilities and corners, which another family gives."""
    if logits.values is None or boxes.values is None or boxes.values.size < 100:
        return False
    are_corners = (boxes.values[..., 2:] > boxes.values[..., :2]).mean() > 0.99
    return bool(are_corners and are_probabilities(logits.values))


DETR = kit.Preset(
    "a DETR with a softmax and a class for no object",
    DetrDetection,
    _EXPECTED.text,
    partial(_read, "softmax"),
)
RT_DETR = kit.Preset(
    "a DETR with sigmoids, as RT-DETR and RF-DETR have",
    DetrDetection,
    _EXPECTED.text,
    partial(_read, "sigmoid"),
)
