"""Networks that do their own post-processing: torchvision's detectors and Mask R-CNN, RT-DETR and
D-FINE exported with their post-processor, and any that ends in TensorRT's EfficientNMS.
"""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from triton_python_model import Context, Inputs, Setting
from triton_python_model.errors import ConfigError, ResultError
from triton_python_model.ops.scores import are_probabilities, finite, probabilities
from triton_python_model.presets import YoloPreprocess, kit
from triton_python_model.presets.kit import Array, Shape
from triton_python_model.task.base import PostModel
from triton_python_model.task.detection import Detections, PostDetectionModel
from triton_python_model.task.instance_segmentation import Instances, PostInstanceSegmentationModel

_BOXES = kit.Expected(3, "boxes [n, 4] as xyxy in input pixels, labels [n] and scores [n]")
_MASKS = kit.Expected(
    4,
    "boxes [n, 4] as xyxy in input pixels, labels [n], scores [n], and masks [n, 1, h, w] or "
    "[n, h, w]",
)
_COUNTED = kit.Expected(
    4,
    "a count [1], boxes [n, 4] as xyxy in input pixels, scores [n] and classes [n], in that order",
)
_BACKGROUND = re.compile(r"^0?$|background|^_*(bg|n/a|none|unused|unlabell?ed)_*$", re.IGNORECASE)
_TARGET_SIZES = "orig_target_sizes"
_SCORES_NAME = re.compile("score|conf", re.IGNORECASE)


class BoxDetection(kit.ObjectSettings, PostDetectionModel):
    """Takes xyxy boxes [n, 4] in input pixels, labels and scores, in any order. It runs no NMS."""

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _BOXES.check(self, _fits)

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Detections:
        return kit.detections_of(context, _pick(self, _BOXES, inputs, context)[0])


class EfficientNmsDetection(kit.ObjectSettings, PostDetectionModel):
    """Takes TensorRT EfficientNMS's count, boxes, scores and classes, and reads `count` rows."""

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _COUNTED.check(self, _fits_a_count)

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Detections:
        count, boxes, scores, classes = kit.tensors_of(self, inputs)
        if not 0 <= (end := int(count.item())) <= scores.size:
            raise ResultError(f"the count is {end}, but there are {scores.size} rows")
        boxes = finite(boxes.reshape(-1, 4)[:end], "the boxes")
        if 0 < np.abs(boxes).max(initial=0) < 2:
            raise ResultError("the boxes are fractions, where input pixels are expected")
        scores = probabilities(scores.ravel()[:end], "the scores")
        picked = kit.pick_finished(self, context, boxes, scores, classes.ravel()[:end])
        return kit.detections_of(context, picked)


class MaskRcnnSegmentation(kit.ObjectSettings, PostInstanceSegmentationModel):
    """Takes boxes, labels, scores and mask probabilities. A mask covers its box, unless it has the
    input's size.
    """

    mask_threshold = Setting(float, 0.5, minimum=0, maximum=1)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _MASKS.check(self, _fits)

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Instances:
        geometry = kit.geometry_of(context)
        picked, (masks,) = _pick(self, _MASKS, inputs, context)
        found: dict[str, Any] = {
            "xyxy": geometry.boxes_to_image(picked.xyxy, clip=False),
            "scores": picked.scores,
            "labels": picked.classes,
            "threshold": self.mask_threshold,
        }
        chosen = probabilities(masks, "the masks")[picked.rows]
        if masks.shape[1:] == geometry.input_size:
            return Instances.from_input_masks(chosen, geometry=geometry, **found)
        return Instances.from_small_masks(chosen, image_size=geometry.image_size, **found)


def _roles(names: Sequence[str], ranks: Sequence[int], are_floats: Sequence[bool]) -> list[int]:
    """The positions of the labels, scores, boxes and any masks. Exporters order them differently.

    Ranks tell them apart. Of the two vectors, the scores are the floats, or are named so.
    """

    def order(position: int) -> tuple[int, bool, bool]:
        return ranks[position], are_floats[position], bool(_SCORES_NAME.search(names[position]))

    return sorted(range(len(names)), key=order)


def _fits(*shapes: Shape) -> bool:
    labels, scores, boxes, *masks = sorted(shapes, key=len)
    ranks_fit = len(labels) == len(scores) == len(boxes) - 1
    return ranks_fit and boxes[-1] in (4, -1) and all(len(shape) > len(boxes) for shape in masks)


def _fits_a_count(count: Shape, boxes: Shape, scores: Shape, classes: Shape) -> bool:
    has_rows = boxes[-1:] == (4,) and boxes[:-1] == scores == classes
    return has_rows and set(count) <= {1, -1}


def _read_counted(network: kit.Network) -> kit.Reading | None:
    """Recognise EfficientNMS. Other post-processors give the count as a float, and y before x."""
    if len(network.outputs) != _COUNTED.count:
        return None
    for outputs in permutations(network.outputs):
        count, _, scores, classes = outputs
        has_kinds = scores.is_float and not (count.is_float or classes.is_float)
        if has_kinds and _fits_a_count(*(output.shape for output in outputs)):
            # An input with its channels last is TensorFlow's, whose boxes may have y first too.
            is_plain = all(tensor.shape[-1] != 3 for tensor in network.inputs.values())
            evidence = "it gives a count, boxes, scores and classes" if is_plain else None
            settings = kit.preprocessing_from(kit.ASSUMED, YoloPreprocess, size=network.input_size)
            names = kit.class_names(network, from_side_files=False)
            return kit.Reading(evidence, outputs, settings, names)
    return None


def _pick(
    model: PostModel, expected: kit.Expected, inputs: Inputs, context: Context
) -> tuple[kit.Picked, list[Array]]:
    """Return the selected objects, and the (n, h, w) masks of all candidates if there are any."""
    tensors = kit.tensors_of(model, inputs)
    ranks, are_floats = [a.ndim for a in tensors], [a.dtype.kind == "f" for a in tensors]
    roles = _roles(kit.tensor_names(model), ranks, are_floats)
    in_order = [tensors[position] for position in roles]
    classes, scores = in_order[0].ravel(), probabilities(in_order[1].ravel(), "the scores")
    boxes = finite(in_order[2], "the boxes").reshape(-1, 4)
    masks = [array.reshape(-1, *array.shape[-2:]) for array in in_order[3:]]
    if len({len(array) for array in (classes, scores, boxes, *masks)}) > 1:
        raise expected.misfit(*(array.shape for array in tensors))
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        raise ResultError("there is a NaN or an infinity in the labels")
    return kit.pick_finished(model, context, boxes, scores, classes), masks


def _read(expected: kit.Expected, network: kit.Network) -> kit.Reading | None:
    outputs = network.outputs
    if len(outputs) != expected.count or not _fits(*(output.shape for output in outputs)):
        return None
    names = [output.name for output in outputs]
    roles = _roles(names, [len(o.shape) for o in outputs], [o.is_float for o in outputs])
    labels, scores, boxes, *masks = (outputs[position] for position in roles)
    if scores.values is not None and not are_probabilities(scores.values):
        return None
    has_batch_axis = len(boxes.shape) > 2
    evidence = None
    if _TARGET_SIZES in network.inputs:
        evidence = f"it takes {_TARGET_SIZES}, and gives finished boxes, labels and scores"
    elif not has_batch_axis and not labels.is_float:
        evidence = "it gives boxes, labels and scores with no batch axis, as torchvision does"
        # This order is an R-CNN's, which never gives class 0. No output shows how many there are.
        if roles[0] == 1 and network.labels and not _BACKGROUND.search(network.labels[0]):
            raise ConfigError(
                f"an R-CNN's class 0 is the background, but --labels calls it "
                f"{network.labels[0]!r}. Put the name `background` first."
            )
    classes = kit.class_names(network, from_side_files=False)
    settings = _preprocessing(network, is_torchvision=not has_batch_axis)
    return kit.Reading(evidence, [boxes, labels, scores, *masks], settings, classes)


def _preprocessing(network: kit.Network, *, is_torchvision: bool) -> kit.Settings:
    if _TARGET_SIZES in network.inputs:
        return kit.preprocessing_from(kit.ASSUMED, size=640)
    if is_torchvision and not network.chosen.keys() & {"size", "max_size", "resize"}:
        return kit.preprocessing_from(kit.ASSUMED, resize="none")  # Its graph resizes.
    return kit.preprocessing_from(kit.ASSUMED, resize="shortest_edge", size=800, max_size=1333)


BOXES = kit.Preset(
    "a detector that finishes its own boxes", BoxDetection, _BOXES.text, partial(_read, _BOXES)
)
COUNTED = kit.Preset(
    "a detector that ends in EfficientNMS", EfficientNmsDetection, _COUNTED.text, _read_counted
)
MASKS = kit.Preset("a Mask R-CNN", MaskRcnnSegmentation, _MASKS.text, partial(_read, _MASKS))
