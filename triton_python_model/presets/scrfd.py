"""SCRFD, InsightFace's face detector."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from triton_python_model import Context, Inputs, Parameter
from triton_python_model.labels import Labels
from triton_python_model.ops.nms import nms
from triton_python_model.ops.scores import are_probabilities
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Array, Shape, Size
from triton_python_model.task.detection import Detections, PostDetectionModel
from triton_python_model.task.keypoint import Keypoints, PostKeypointDetectionModel

_EXPECTED = kit.Expected(
    None, "for each of three or five grids: scores [n, 1], distances [n, 4] and any points [n, 10]"
)
_BOXES, _POINTS = [(1,), (4,)], [(1,), (4,), (10,)]


class ScrfdDetection(kit.NmsSettings, PostDetectionModel):
    """Takes the outputs of an SCRFD without keypoints, and gives the boxes of faces."""

    iou = Parameter(float, 0.4, minimum=0, maximum=1)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, lambda *shapes: _has(_BOXES, shapes))

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Detections:
        return kit.detections_of(_with_one_ratio(context), _pick(self, inputs, context)[0])


class ScrfdKeypoints(kit.NmsSettings, PostKeypointDetectionModel):
    """Takes SCRFD's outputs, and gives faces with five keypoints: eyes, nose and mouth."""

    iou = Parameter(float, 0.4, minimum=0, maximum=1)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, lambda *shapes: _has(_POINTS, shapes))

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Keypoints:
        picked, cells, points = _pick(self, inputs, context)
        at = cells[picked.rows, None]
        xy = (at[..., :2] + points[picked.rows].reshape(-1, 5, 2)) * at[..., 2:]
        return kit.keypoints_of(_with_one_ratio(context), picked, xy)


def _pick(model: Any, inputs: Inputs, context: Context) -> tuple[kit.Picked, Array, Array]:
    """Return the selected faces, every candidate's cell, and the widest table (any keypoints)."""
    arrays = kit.tensors_of(model, inputs)
    tables = kit.join_grids(arrays)
    if (cells := _cells(tables, kit.geometry_of(context).input_size)) is None:
        raise _EXPECTED.misfit(*(array.shape for array in arrays))

    def boxes_at(rows: Array) -> Array:
        return kit.boxes_round(cells[rows], tables[1][rows])

    def suppress(found: kit.Picked, rivals: Array | None, limit: int) -> Array:
        # InsightFace's NMS counts a box's last row and column of the image's pixels too.
        grown = found.xyxy + np.array([0, 0, 1, 1]) * kit.geometry_of(context).scale[1]
        return nms(grown, found.scores, context.parameters["iou"], max_detections=limit)

    return kit.pick_dense(model, context, boxes_at, tables[0], suppress=suppress), cells, tables[-1]


def _cells(tables: list[Array], input_size: Size) -> Array | None:
    """Three grids have two anchors in a cell, and five have one."""
    count = len(tables[0]) if tables else 0
    cells = kit.grid_cells(input_size, count, 2, ((8, 16, 32),))
    return kit.grid_cells(input_size, count, 1, ((8, 16, 32, 64, 128),)) if cells is None else cells


def _with_one_ratio(context: Context) -> Context:
    """InsightFace undoes its letterbox with the height's ratio on both axes."""
    geometry = kit.geometry_of(context)
    across, down = geometry.scale
    if any(geometry.offset) or abs(across / down - 1) > 0.02:
        return context
    return replace(context, geometry=replace(geometry, scale=(down, down)))


def _has(kinds: list[Any], shapes: tuple[Shape, ...]) -> bool:
    return sorted(shape[-1:] for shape in shapes) in (sorted(kinds * 3), sorted(kinds * 5))


def _read(network: kit.Network) -> kit.Reading | None:
    shapes = tuple(output.shape for output in network.outputs)
    if not (_has(_BOXES, shapes) or _has(_POINTS, shapes)):
        return None
    evidence = None
    if network.values:
        tables = kit.join_grids(network.values)
        if _cells(tables, network.input_size) is None or not are_probabilities(tables[0]):
            return None
        if np.median(tables[1][-8:]) > 20:  # On the coarsest grid, these are pixels already.
            return None
        if np.mean(tables[1] > 0) > 0.9:  # Offsets from priors would lie round 0.
            evidence = "it has a score and four distances for each anchor of SCRFD's grids"
    pixels = kit.preprocessing_from(
        kit.ASSUMED,
        resize="letterbox",
        size=640,
        pad_position="top_left",
        pad_value=0,
        round_down=True,
        antialias=False,
        divide_by=1,
        mean=127.5,
        std=128,
    )
    if _has(_POINTS, shapes):
        return kit.Reading(evidence, network.outputs, pixels)
    names = Labels(("face",), "the family")
    return kit.Reading(evidence, network.outputs, pixels, names, model=ScrfdDetection)


PRESET = kit.Preset("SCRFD", ScrfdKeypoints, _EXPECTED.text, _read)
