"""RetinaFace, as its PyTorch ports export it."""

from collections.abc import Mapping

import numpy as np

from triton_python_model import Context, Inputs, Keypoints, Parameter, PostKeypointDetectionModel
from triton_python_model.ops.boxes import cxcywh_to_xyxy
from triton_python_model.ops.scores import are_probabilities
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Array, Shape, Size

_EXPECTED = kit.Expected(
    3,
    "scores [n, 2], offsets [n, 4] and points [n, 10], for two priors in each cell of three grids",
)
_CENTRE_VARIANCE, _SIZE_VARIANCE = 0.1, 0.2


class RetinaFaceKeypoints(kit.NmsSettings, PostKeypointDetectionModel):
    """Takes RetinaFace's outputs, and gives faces with five keypoints: eyes, nose and mouth."""

    iou = Parameter(float, 0.4, minimum=0, maximum=1)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, _fits)

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Keypoints:
        arrays = kit.tensors_of(self, inputs)
        tables = kit.join_grids(arrays)
        if (cells := _cells(tables, kit.geometry_of(context).input_size)) is None:
            raise _EXPECTED.misfit(*(array.shape for array in arrays))
        scores, offsets, points = tables

        def boxes_at(rows: Array) -> Array:
            centres, sides = _priors(cells, rows)
            centres = centres + _CENTRE_VARIANCE * offsets[rows, :2] * sides
            sizes = sides * np.exp(_SIZE_VARIANCE * offsets[rows, 2:].clip(max=100))
            return cxcywh_to_xyxy(np.hstack([centres, sizes]))

        picked = kit.pick_dense(self, context, boxes_at, scores[:, 1:])
        centres, sides = _priors(cells, picked.rows)
        shifts = (_CENTRE_VARIANCE * points[picked.rows] * sides).reshape(-1, 5, 2)
        return kit.keypoints_of(context, picked, centres[:, None] + shifts)


def _cells(tables: list[Array], input_size: Size) -> Array | None:
    return kit.grid_cells(input_size, len(tables[0]), 2, ((8, 16, 32),)) if tables else None


def _priors(cells: Array, rows: Array) -> tuple[Array, Array]:
    """Return the priors' centres and sides: 16, 32 at stride 8; 64, 128 at 16; 256, 512 at 32."""
    strides = cells[rows, 2:]
    return (cells[rows, :2] + 0.5) * strides, strides**2 / 4 * (1 + rows[:, None] % 2)


def _fits(*shapes: Shape) -> bool:
    return sorted(shape[-1:] for shape in shapes) == [(2,), (4,), (10,)]


def _read(network: kit.Network) -> kit.Reading | None:
    if not _fits(*(output.shape for output in network.outputs)):
        return None
    evidence = None
    if network.values:
        tables = kit.join_grids(network.values)
        if _cells(tables, network.input_size) is None or not are_probabilities(tables[0]):
            return None
        # Offsets lie round 0. Boxes that the graph has decoded do not.
        if tables[0][:, 0].mean() < 0.5 or (tables[1] < 0).mean() < 0.1:
            return None
        evidence = "it has a background, a face, offsets and five points for RetinaFace's priors"
    pixels = kit.preprocessing_from(
        kit.ASSUMED,
        size=640,
        antialias=False,
        channel_order="bgr",
        divide_by=1,
        mean=(104, 117, 123),
    )
    return kit.Reading(evidence, network.outputs, pixels)


PRESET = kit.Preset("RetinaFace", RetinaFaceKeypoints, _EXPECTED.text, _read)
