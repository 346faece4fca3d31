"""The YOLO family: ultralytics' networks, YOLOv5, and heads of the same layouts."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from triton_python_model import Context, Geometry, Inputs, Parameter, Setting
from triton_python_model.errors import ConfigError
from triton_python_model.ops.boxes import cxcywh_to_xyxy, whole_pixel_boxes
from triton_python_model.ops.masks import prototype_rles
from triton_python_model.ops.quads import oriented_corners
from triton_python_model.ops.scores import finite, probabilities
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Array, Shape
from triton_python_model.presets.yolo.head import AXIS_ORDERS, HEADS, Hints, find_layout, layouts
from triton_python_model.presets.yolo.prob_iou import gaussian_nms
from triton_python_model.task.detection import Detections, PostDetectionModel
from triton_python_model.task.instance_segmentation import Instances, PostInstanceSegmentationModel
from triton_python_model.task.keypoint import Keypoints, PostKeypointDetectionModel

FRACTIONS_UP_TO = 2  # A head with no coordinate above this is not in pixels.

DETECTION = kit.Expected(
    1, "one head, in either axis order: [4 + classes, n], [n, 5 + classes] or [n, 6]"
)
ORIENTED = kit.Expected(1, "one head that ends in an angle: [4 + classes + 1, n] or [n, 7]")
SEGMENTATION = kit.Expected(
    2, "a head such as [4 + classes + k, n], and prototypes [k, h, w] or [h, w, k]"
)
POSE = kit.Expected(
    1, "one head such as [4 + classes + 3 * keypoints, n], and labels if it has several classes"
)


class Found(NamedTuple):
    picked: kit.Picked  # Its boxes are in the head's own units.
    extras: Array
    is_normalized: bool  # Whether those units are fractions of the input, and not its pixels.


class YoloSettings(kit.NmsSettings):
    """The settings of all YOLO presets. A layout that is left unset is inferred from the shape."""

    head = Setting(str, choices=HEADS)
    axis_order = Setting(str, choices=AXIS_ORDERS)
    coordinates = Setting(str, choices=("pixels", "normalized"))

    confidence = Parameter(float, 0.25, minimum=0, maximum=1)
    iou = Parameter(float, 0.7, minimum=0, maximum=1)


class YoloDetection(YoloSettings, PostDetectionModel):
    """Takes one YOLO head: [4 + classes, n], [n, 5 + classes] or [n, 6], in either axis order."""

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        DETECTION.check(self, lambda head: _head_fits(self, head))

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Detections:
        (head,) = kit.tensors_of(self, inputs)
        found = _find(self, DETECTION, head, context)
        return kit.detections_of(context, found.picked, normalized=found.is_normalized)


class YoloOrientedDetection(YoloSettings, PostDetectionModel):
    """Takes a YOLO head that ends in an angle in radians, and gives objects with `corners`."""

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        ORIENTED.check(self, lambda head: _head_fits(self, head, extras=1))

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Detections:
        (head,) = kit.tensors_of(self, inputs)
        found = _find(self, ORIENTED, head, context, extras=1)
        corners = _corners(found, kit.geometry_of(context))
        return Detections(corners=corners, scores=found.picked.scores, labels=found.picked.classes)


class YoloSegmentation(YoloSettings, PostInstanceSegmentationModel):
    """Takes a YOLO head that ends in mask coefficients, and the mask prototypes."""

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        SEGMENTATION.check(self, lambda *shapes: _segmentation_fits(self, *sorted(shapes, key=len)))

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Instances:
        geometry = kit.geometry_of(context)
        head, prototypes = sorted(kit.tensors_of(self, inputs), key=np.ndim)
        prototypes = SEGMENTATION.one_image(prototypes, rank=3)
        try:
            prototypes = kit.channels_first(prototypes, geometry.input_size, None)
        except ConfigError:  # `axis_order` is the head's; it only settles a tie here.
            prototypes = kit.channels_first(prototypes, geometry.input_size, self.axis_order)
        found = _find(self, SEGMENTATION, head, context, extras=len(prototypes))
        boxes = whole_pixel_boxes(_boxes(found, context), geometry.image_size)
        rles = np.array(prototype_rles(found.extras, prototypes, boxes, geometry), object)
        picked = found.picked
        return Instances(rles=rles, xyxy=boxes, scores=picked.scores, labels=picked.classes)


class YoloPose(YoloSettings, PostKeypointDetectionModel):
    """Takes a YOLO head that ends in any number of keypoints.

    With no label file it has one class; with several, each object has a `category`. Set
    `keypoint_size` to 2 for keypoints without a confidence; `v` is then 1.
    """

    keypoint_size = Setting(int, 3, choices=(2, 3))

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        POSE.check(self, lambda head: _head_fits(self, head, keypoint_size=self.keypoint_size))

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Keypoints:
        (head,), size = kit.tensors_of(self, inputs), self.keypoint_size
        found = _find(self, POSE, head, context, keypoint_size=size)
        count, columns = found.extras.shape
        points = np.ones((count, columns // size, 3))
        points[:, :, :size] = found.extras.reshape(count, columns // size, size)
        probabilities(points[:, :, 2], "the keypoints' confidences")
        points = kit.geometry_of(context).points_to_image(points, normalized=found.is_normalized)
        picked = found.picked
        labels = picked.classes if len(kit.labels_of(self)) > 1 else None
        return Keypoints(
            keypoints=points, xyxy=_boxes(found, context), scores=picked.scores, labels=labels
        )


def _hints(model: Any, **columns: int) -> Hints:
    # A head that the graph has reduced has three columns for its classes, however many those are.
    count = 3 if model.best_class_of else len(kit.labels_of(model))
    return Hints(model.head, model.axis_order, count, **columns)


def _find(
    model: Any, expected: kit.Expected, head: Array, context: Context, **columns: int
) -> Found:
    """Select the request's objects. An oriented box is returned without its rotation.

    `columns` say what the head's extras are, as in `Hints`.
    """
    head = expected.one_image(head, rank=2)
    layout = find_layout(head.shape, kit.geometry_of(context).input_size, _hints(model, **columns))
    if layout is None:
        raise expected.misfit(head.shape)
    table, oriented = layout.table(head), expected is ORIENTED

    # With each coordinate's values side by side, NumPy's inner loops are long.
    boxes = finite(np.asfortranarray(table[:, :4]), "the boxes")
    coordinates = "normalized" if layout.head == "rt_detr" else model.coordinates
    is_ambiguous = coordinates is None and len(boxes) and boxes[-1, 0] <= FRACTIONS_UP_TO
    if is_ambiguous and 0 < boxes.max() <= FRACTIONS_UP_TO:
        raise ConfigError(
            f"no coordinate is above {FRACTIONS_UP_TO}, so they may be fractions of the input. "
            "Set the parameter 'coordinates' to normalized or pixels."
        )
    extras_start = table.shape[1] - layout.extras
    extras = table[:, extras_start:]
    suppress: Any = _by_prob_iou(boxes, finite(extras), context) if oriented else True

    if layout.is_dense:
        class_scores = table[:, extras_start - layout.class_count : extras_start]
        objectness = table[:, 4] if layout.head == "v5" else None

        def boxes_at(rows: Array) -> Array:
            return cxcywh_to_xyxy(boxes.T.take(rows, axis=1).T)

        picked = kit.pick_dense(
            model, context, boxes_at, class_scores, objectness, suppress=suppress
        )
    else:
        xyxy = cxcywh_to_xyxy(boxes) if oriented or layout.head == "rt_detr" else boxes
        scores, classes = probabilities(table[:, 4], "the scores"), _class_column(table)
        suppress = layout.head == "before_nms" and suppress
        picked = kit.pick_finished(model, context, xyxy, scores, classes, suppress=suppress)
    extras = finite(extras[picked.rows]) if layout.extras else extras[: len(picked.rows)]
    return Found(picked, extras, coordinates == "normalized")


def _class_column(table: Array) -> Array:
    classes = finite(table[:, 5])
    if (classes != np.floor(classes)).any() or np.abs(classes).max(initial=0) > 2**24:
        raise ConfigError(
            "column 5 holds no class indices. Set 'head' to v8 if there is a score for each "
            "class, or to v5 if objectness comes before those."
        )
    return classes.astype(np.int64)


def _by_prob_iou(boxes: Array, angles: Array, context: Context) -> Callable[..., Array]:
    def suppress(found: kit.Picked, rivals: Array | None, limit: int) -> Array:
        turned = np.column_stack([boxes[found.rows], angles[found.rows]])
        return gaussian_nms(turned, found.scores, context.parameters["iou"], rivals, limit)

    return suppress


def _boxes(found: Found, context: Context) -> Array:
    geometry = kit.geometry_of(context)
    return geometry.boxes_to_image(found.picked.xyxy, normalized=found.is_normalized)


def _corners(found: Found, geometry: Geometry) -> Array:
    def turned(xyxy: Array) -> Array:
        centres, sizes = (xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]
        return oriented_corners(np.column_stack([centres, sizes, found.extras]))

    xyxy = found.picked.xyxy * (np.tile(geometry.input_size[::-1], 2) if found.is_normalized else 1)
    scale_x, scale_y = geometry.scale
    if abs(scale_x / scale_y - 1) > 0.05:  # A stretched image: the object is no rectangle in it.
        return geometry.points_to_image(turned(xyxy), clip=False)
    # A letterbox's two scales differ only by rounding. Turning last keeps the box a rectangle.
    return turned(geometry.boxes_to_image(xyxy, clip=False))


def _head_fits(model: Any, shape: Shape, **columns: int) -> bool:
    sizes = kit.per_image(shape, rank=2)
    if sizes is None or -1 in sizes:
        return sizes is not None
    hints = _hints(model, **columns)
    found = layouts(sizes, hints)
    if found:
        agreeing = [layout for layout in found if layout.agrees_with(hints.label_count)]
        likeliest = max(agreeing or found, key=lambda layout: layout.candidates)
        if likeliest.is_dense:
            kit.labels_of(model).expect(kit.class_count(model, likeliest.class_count))
    return bool(found)


def _segmentation_fits(model: Any, head: Shape, prototypes: Shape) -> bool:
    sizes = kit.per_image(prototypes, rank=3)
    if sizes is None or len(head) == len(prototypes):
        return False
    # Only square prototypes show here which axis has the channels: the one that is not a side.
    if -1 in sizes or sizes[1] not in (sizes[0], sizes[2]):
        return True
    return _head_fits(model, head, extras=sizes[2] if sizes[0] == sizes[1] else sizes[0])
