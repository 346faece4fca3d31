"""Megvii's YOLOX."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from triton_python_model import Context, Geometry, Inputs, Parameter, PreImageModel, Setting
from triton_python_model.errors import ConfigError
from triton_python_model.ops.boxes import cxcywh_to_xyxy
from triton_python_model.ops.scores import are_probabilities, finite
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Array, Shape, Size
from triton_python_model.task.detection import Detections, PostDetectionModel

_EXPECTED = kit.Expected(1, "one head [cells, 5 + classes], of box, objectness and class scores")


class YoloxPreprocess(PreImageModel):
    """Letterboxes with 114 on the right and below, and gives BGR from 0 to 255."""

    resize = "letterbox"
    pad_position = "top_left"
    antialias = False
    channel_order = "bgr"
    divide_by = 1.0
    round_down = True


class YoloxDetection(kit.NmsSettings, PostDetectionModel):
    """Takes YOLOX's head [cells, 5 + classes].

    `decoded` says that the graph turns grid offsets into pixels itself, as with
    `decode_in_inference`. If it is unset, it is inferred from the head's values.
    """

    decoded = Setting(bool)

    confidence = Parameter(float, 0.3, minimum=0, maximum=1)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)

        def fits(shape: Shape) -> bool:
            sizes = kit.per_image(shape, rank=2)
            if sizes and sizes[1] > 5:
                kit.labels_of(self).expect(kit.class_count(self, sizes[1] - 5))
            return sizes is not None and (sizes[1] > 5 or sizes[1] == -1)

        _EXPECTED.check(self, fits)

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Detections:
        geometry = kit.geometry_of(context)
        table = _EXPECTED.one_image(kit.tensors_of(self, inputs)[0], rank=2)
        boxes = finite(table[:, :4], "the boxes")
        cells = kit.grid_cells(geometry.input_size, len(table))
        if cells is None or table.shape[1] <= 5:
            height, width = geometry.input_size
            raise ConfigError(f"{_EXPECTED.misfit(table.shape)} for a {width} x {height} input")
        decoded = _is_decoded(boxes, geometry.input_size) if self.decoded is None else self.decoded

        def boxes_at(rows: Array) -> Array:
            return cxcywh_to_xyxy(boxes[rows] if decoded else _in_pixels(boxes[rows], cells[rows]))

        picked = kit.pick_dense(self, context, boxes_at, table[:, 5:], objectness=table[:, 4])
        xyxy = _with_one_ratio(geometry).boxes_to_image(picked.xyxy)
        return Detections(xyxy=xyxy, scores=picked.scores, labels=picked.classes)


def _in_pixels(offsets: Array, cells: Array) -> Array:
    strides = cells[:, 2:]
    # Far beyond any image, and short of overflowing.
    sizes = np.exp(np.minimum(offsets[:, 2:], 20, dtype=np.float64))
    return np.hstack([(offsets[:, :2] + cells[:, :2]) * strides, sizes * strides])


def _is_decoded(boxes: Array, input_size: Size) -> bool:
    """Whether centres are pixels, which average half the input. Offsets average under one cell."""
    return bool(boxes[:, :2].mean() > min(input_size) / 8)


def _with_one_ratio(geometry: Geometry) -> Geometry:
    """YOLOX is trained on boxes scaled by the exact ratio, though it cuts the image's new size
    down to whole pixels. So boxes go back to the image by that ratio.
    """
    (height, width), (input_height, input_width) = geometry.image_size, geometry.input_size
    ratio = min(input_height / height, input_width / width)
    cut_off = np.array([height, width]) * ratio - geometry.resized_size
    is_its_letterbox = geometry.offset == (0, 0) and np.abs(cut_off).max() <= 1
    return replace(geometry, scale=(ratio, ratio)) if is_its_letterbox else geometry


def _ignores_its_cell(x: Array, input_size: Size) -> bool:
    """Whether `x` holds offsets, alike all over the grid. Positions rise from left to right."""
    cells = kit.grid_cells(input_size, len(x))
    if cells is None or not np.ptp(x):
        return False
    return bool(np.corrcoef(x, cells[:, 0] * cells[:, 2])[0, 1] < 0.5)


def _read(network: kit.Network) -> kit.Reading | None:
    head = network.outputs[0]
    shape = head.dims(rank=2)
    if len(network.outputs) != 1 or not shape or network.task:
        return None
    if -1 not in shape and (shape[1] <= 5 or kit.grid_cells(network.input_size, shape[0]) is None):
        return None
    classes = kit.class_names(network, from_side_files=False)
    settings = kit.preprocessing_from(kit.ASSUMED, YoloxPreprocess, size=640)
    evidence = None
    if head.values is not None:
        table = head.values.reshape(shape)
        names_a_class = (table[:, 5] == np.floor(table[:, 5])).all() and shape[1] == 6
        if not are_probabilities(table[:, 4:]) or names_a_class:
            return None
        decoded = _is_decoded(table[:, :4], network.input_size)
        settings |= kit.settings_from(kit.TRIAL, decoded=decoded)
        # YOLOv6 and a transposed v8 head are in pixels too, but pre-process differently. YOLOv6's
        # objectness is always 1, and a v8 head has none.
        has_objectness = (table[:, 4] < 1).any() and len(classes.names) != shape[1] - 4
        are_logarithms = np.abs(table[:, 2:4]).max() < 10  # Of a size, in cells.
        if not decoded and are_logarithms and _ignores_its_cell(table[:, 0], network.input_size):
            evidence = "it has offsets from the cells of YOLOX's grids"
        elif decoded and has_objectness and head.name == "output":
            evidence = "it has YOLOX's grids and output name, with boxes in pixels"
    scores = kit.ClassScores(head, axis=-1, start=5, count=shape[1] - 5)
    return kit.Reading(evidence, [head], settings, classes, class_scores=scores)


PRESET = kit.Preset("YOLOX", YoloxDetection, _EXPECTED.text, _read)
