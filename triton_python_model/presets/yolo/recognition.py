"""Recognising a YOLO head: by its metadata, by its grids, and by its values."""

import math
import re
from dataclasses import replace
from functools import partial

import numpy as np

from triton_python_model.ops.scores import are_probabilities
from triton_python_model.presets import YoloPreprocess, kit, yolo
from triton_python_model.presets.kit import Array, Shape
from triton_python_model.presets.yolo import head as heads
from triton_python_model.presets.yolo.head import Hints, Layout


def _read(task: str, network: kit.Network) -> kit.Reading | None:
    """Recognise a head for one of ultralytics' tasks: "detect", "obb", "segment" or "pose"."""
    stated_task = network.task or (network.stated("kpt_shape") and "pose")
    outputs = _head_and_prototypes(task, network)
    if stated_task not in (None, task) or not outputs:
        return None
    classes = kit.class_names(network, from_side_files=False)
    hints = _hints(task, network, outputs, len(classes.names))
    settings = _preprocessing(network)
    evidence = f"its metadata has the task {task}" if stated_task else None
    scores = None

    shape = outputs[0].dims(rank=2) or ()
    if (
        -1 in shape or hints.extras == -1
    ):  # No test run, so the model infers the layout when served.
        if stated_head := _stated_head(network):
            settings |= kit.settings_from(
                "the metadata", head=stated_head, axis_order="channels_last"
            )
    else:
        head = None if outputs[0].values is None else outputs[0].values.reshape(shape)
        layout = _layout(task, network, shape, head, hints)
        if layout is None:
            return None
        table = None if head is None else layout.table(head)
        settings |= _layout_settings(network, layout, table)
        evidence = evidence or _evidence(task, network, layout, table)
        if layout.is_dense:
            if evidence:
                classes.expect(layout.class_count)
            axis, count = (-2 if layout.axis_order == "channels_first" else -1), layout.class_count
            scores = kit.ClassScores(outputs[0], axis, shape[axis] - layout.extras - count, count)
    if hints.keypoint_size:
        source = "the metadata" if network.stated("kpt_shape") else "the head's shape"
        settings |= kit.settings_from(source, keypoint_size=hints.keypoint_size)
    for_client = kit.client_parameters(network, task, classes.names)
    batch = _largest_batch(network)
    return kit.Reading(evidence, outputs, settings, classes, for_client, batch, scores)


def _head_and_prototypes(task: str, network: kit.Network) -> list[kit.Tensor]:
    """The outputs that the task needs, or none. Some exports add each stride's raw map."""
    tables = [o for o in network.outputs if o.is_float and o.dims(rank=2) and not o.is_vector]
    maps = [o for o in network.outputs if o.dims(rank=3) and not o.dims(rank=2)]
    unused = [o for o in network.outputs if o.dims(rank=4) and not o.dims(rank=3)]
    needed = tables + maps
    is_all = len(needed) + len(unused) == len(network.outputs)
    return needed if is_all and (len(tables), len(maps)) == (1, task == "segment") else []


def _preprocessing(network: kit.Network) -> kit.Settings:
    """Return the settings. YOLOv5's and older files state no task. Config files are ignored."""
    if network.task and (stated := kit.stated_preprocessing(network)):
        return stated
    settings = kit.preprocessing_from(kit.ASSUMED, YoloPreprocess)
    if network.stated("imgsz") == list(network.input_size):
        return settings | kit.settings_from("the metadata", size=network.input_size)
    return settings | kit.settings_from(kit.ASSUMED, size=640)


def _is_rt_detr(network: kit.Network) -> bool:
    # Without `head`, only the description, which has the name of the model's file, tells.
    name = network.stated("head") or network.stated("description")
    return bool(re.search("(?i)rt-?detr", str(name)))


def _has_own_nms(network: kit.Network) -> bool:
    options = network.stated("args")
    return isinstance(options, dict) and options.get("nms") is True


def _largest_batch(network: kit.Network) -> int | None:
    """A graph's NMS handles only the batch size of its export, even if that axis is free."""
    batch = network.stated("batch")
    return (batch if isinstance(batch, int) else 1) if _has_own_nms(network) else None


def _stated_head(network: kit.Network) -> str | None:
    if _is_rt_detr(network):  # Its older exports have a score for each class.
        return "rt_detr" if network.stated("head") else "v8"
    return "end_to_end" if network.stated("end2end") is True or _has_own_nms(network) else None


def _hints(task: str, network: kit.Network, outputs: list[kit.Tensor], label_count: int) -> Hints:
    chosen = network.chosen.get("head")
    head = chosen if chosen in heads.HEADS else _stated_head(network)
    hints = Hints(head, network.chosen.get("axis_order"), label_count)
    if task == "obb":
        return replace(hints, extras=1)
    if task == "segment":
        sizes = outputs[1].dims(rank=3) or ()
        is_last = kit.spans_input(sizes[:2], network.input_size) and -1 not in sizes
        is_first = kit.spans_input(sizes[1:], network.input_size)
        return replace(hints, extras=sizes[2] if is_last and not is_first else sizes[0])
    if task == "pose":
        stated = network.stated("kpt_shape")
        is_xy = isinstance(stated, list | tuple) and stated[-1] == 2
        chosen = network.chosen.get("keypoint_size", "2" if is_xy else "3")
        return replace(hints, keypoint_size=2 if chosen == "2" else 3)
    return hints


def _layout(
    task: str, network: kit.Network, shape: Shape, head: Array | None, hints: Hints
) -> Layout | None:
    size = network.input_size
    if shape == size and not (hints.head or network.task):  # A value for each pixel.
        return None
    found = heads.layouts(shape, hints)
    if isinstance(points := network.stated("kpt_shape"), list | tuple) and len(points) == 2:
        found = [layout for layout in found if layout.extras == points[0] * hints.keypoint_size]
    if head is not None:
        found = [layout for layout in found if _values_fit(task, layout, layout.table(head), hints)]
        finished = [f for f in found if not f.is_dense and f.axis_order == "channels_last"]
        # Class scores are all whole numbers only if they are 0, and a grid's count then tells.
        is_dense = any(f.axis_order == "channels_first" and f.is_on_grid(size) for f in found)
        if finished and not (hints.head or is_dense):
            return _kind_of_rows(task, network, finished[0], head)
    elif shape[1] == 6 and not hints.head and task == "detect":  # Only values tell those apart.
        raise heads.ambiguity_error(shape, size)
    if _stated_head(network):  # ultralytics gives those a row for each object.
        found = [layout for layout in found if layout.axis_order == "channels_last"] or found
    if len(found) == 1 and (hints.head or found[0].is_on_grid(size)):
        return found[0]
    if not found:
        return None
    if likeliest := heads.likeliest_of(found, size, hints):
        return likeliest
    if head is not None and not (hints.head or network.task) and _is_something_else(head, network):
        return None
    raise heads.ambiguity_error(shape, size)


def _is_something_else(head: Array, network: kit.Network) -> bool:
    """Whether the output is a map of the image, or a softmax for each step of a line of text."""
    return kit.spans_input(head.shape, network.input_size) or np.allclose(head.sum(1), 1, atol=0.01)


def _values_fit(task: str, layout: Layout, table: Array, hints: Hints) -> bool:
    extras_start = table.shape[1] - layout.extras
    scores, extras = table[:, 4:extras_start], table[:, extras_start:]
    if not layout.is_dense:
        scores, classes = scores.T
        if (classes != np.floor(classes)).any():
            return False
    if task == "obb" and extras.any():
        are_classes = (extras == np.floor(extras)).all()
        if are_classes or np.abs(extras).max() > math.pi + 0.01:
            return False
    if hints.keypoint_size == 3 and not are_probabilities(extras[:, 2::3]):
        return False
    return are_probabilities(scores)


def _kind_of_rows(task: str, network: kit.Network, layout: Layout, table: Array) -> Layout:
    """Tell apart the heads whose rows are a box, a score and a class."""
    is_sorted = bool((np.diff(table[:, 4]) <= 0).all())
    if not is_sorted and any(heads.is_on_grid(network.input_size, len(table), n) for n in (1, 3)):
        return replace(layout, head="before_nms")
    boxes = table[table[:, 4] > 0, :4]
    inverted = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    is_centred = task == "detect" and np.count_nonzero(inverted) > len(boxes) / 10
    return replace(layout, head="rt_detr") if is_centred and _are_fractions(table) else layout


def _are_fractions(table: Array) -> bool:
    return bool(0 < table[:, :4].max(initial=0) <= yolo.FRACTIONS_UP_TO)


def _layout_settings(network: kit.Network, layout: Layout, table: Array | None) -> kit.Settings:
    source = "the head's shape" if table is None else kit.TRIAL
    if _stated_head(network):
        source = "the metadata"
    settings = kit.settings_from(source, head=layout.head, axis_order=layout.axis_order)
    is_rt_detr = layout.head == "rt_detr" or _is_rt_detr(network)
    if is_rt_detr:
        if not (network.task and _is_rt_detr(network)):  # Or its recipe is stated.
            settings |= kit.settings_from(kit.ASSUMED, resize="stretch")
        if layout.is_dense:
            settings |= kit.settings_from("RT-DETR has no NMS", coordinates="normalized", iou=1)
    elif table is not None and _are_fractions(table):
        settings |= kit.settings_from(kit.TRIAL, coordinates="normalized")
    if layout.head in ("v5", "before_nms"):
        settings |= kit.settings_from(kit.DEFAULT, iou=0.45)
    return settings


def _evidence(task: str, network: kit.Network, layout: Layout, table: Array | None) -> str | None:
    """Why a head whose metadata names no task is of this one."""
    if table is None or not table.any():
        return None
    # YOLOX has this shape too. With one label too many, its objectness would pass for a class.
    is_like_yolox = (layout.head, layout.axis_order) == ("v8", "channels_last")
    if is_like_yolox and "head" not in network.chosen:
        return None
    # A detector's class scores could be read as angles or as keypoints, so those need more.
    extras = table[:, table.shape[1] - layout.extras :]
    if task == "obb" and layout.is_dense and are_probabilities(extras):
        return None
    if task == "pose" and not extras[:, :2].max() > yolo.FRACTIONS_UP_TO:
        return None
    if layout.is_on_grid(network.input_size):
        return "it has a candidate for each anchor of YOLO's grids"
    is_rows = not layout.is_dense and layout.axis_order == "channels_last"
    return "each row has a box, a score and a whole class" if is_rows and len(table) > 1 else None


DETECTION = kit.Preset(
    "a YOLO detector", yolo.YoloDetection, yolo.DETECTION.text, partial(_read, "detect")
)
ORIENTED = kit.Preset(
    "a YOLO for oriented boxes",
    yolo.YoloOrientedDetection,
    yolo.ORIENTED.text,
    partial(_read, "obb"),
)
SEGMENTATION = kit.Preset(
    "a YOLO segmenter", yolo.YoloSegmentation, yolo.SEGMENTATION.text, partial(_read, "segment")
)
POSE = kit.Preset("a YOLO for keypoints", yolo.YoloPose, yolo.POSE.text, partial(_read, "pose"))
