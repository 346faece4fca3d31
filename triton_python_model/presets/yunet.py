"""YuNet, OpenCV's face detector."""

from collections.abc import Mapping

import numpy as np

from triton_python_model import Context, Inputs, Keypoints, Parameter, PostKeypointDetectionModel
from triton_python_model.ops.boxes import cxcywh_to_xyxy
from triton_python_model.ops.scores import are_probabilities, probabilities
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Array, Shape

_EXPECTED = kit.Expected(
    12, "for each of three grids: class and objectness [n, 1], boxes [n, 4] and points [n, 10]"
)


class YuNetKeypoints(kit.NmsSettings, PostKeypointDetectionModel):
    """Takes YuNet's outputs, and gives faces with five keypoints: eyes, nose and mouth."""

    confidence = Parameter(float, 0.6, minimum=0, maximum=1)
    iou = Parameter(float, 0.3, minimum=0, maximum=1)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, _fits)

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Keypoints:
        arrays, size = kit.tensors_of(self, inputs), kit.geometry_of(context).input_size
        tables = kit.join_grids(arrays)
        if not tables or (cells := kit.grid_cells(size, len(tables[0]))) is None:
            raise _EXPECTED.misfit(*(array.shape for array in arrays))
        face, objectness, boxes, points = tables
        both = probabilities(face, "the scores") * probabilities(objectness, "the scores")

        def boxes_at(rows: Array) -> Array:
            centres, sizes = cells[rows, :2] + boxes[rows, :2], np.exp(boxes[rows, 2:].clip(max=20))
            return cxcywh_to_xyxy(np.hstack([centres, sizes]) * cells[rows, 2:])

        picked = kit.pick_dense(self, context, boxes_at, np.sqrt(both.clip(0)))
        at = cells[picked.rows, None]
        xy = (at[..., :2] + points[picked.rows].reshape(-1, 5, 2)) * at[..., 2:]
        return kit.keypoints_of(context, picked, xy)


def _fits(*shapes: Shape) -> bool:
    return sorted(shape[-1:] for shape in shapes) == sorted([(1,), (1,), (4,), (10,)] * 3)


def _read(network: kit.Network) -> kit.Reading | None:
    if not _fits(*(output.shape for output in network.outputs)):
        return None
    evidence = None
    if network.values:
        tables = kit.join_grids(network.values)
        is_on_grid = tables and kit.grid_cells(network.input_size, len(tables[0])) is not None
        if not (is_on_grid and are_probabilities(tables[:2])):
            return None
        evidence = "each cell of its grids has two scores, a box and five points"
    pixels = kit.preprocessing_from(
        kit.ASSUMED,
        resize="letterbox",
        size=640,
        upscale=False,
        pad_position="top_left",
        pad_value=0,
        antialias=False,
        channel_order="bgr",
        divide_by=1,
    )
    return kit.Reading(evidence, network.outputs, pixels)


PRESET = kit.Preset("YuNet", YuNetKeypoints, _EXPECTED.text, _read)
