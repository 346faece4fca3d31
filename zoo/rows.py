"""Every row of the table."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from zoo import photos
from zoo.compare import Bar
from zoo.row import Reason, Row

NMS = {"confidence": 0.25, "iou": 0.7}
TIGHT_NMS = {"confidence": 0.25, "iou": 0.45}
NO_NMS = {"confidence": 0.25}
TOP_5 = {"top_k": 5}
FEW_PHOTOS = ("cat", "odd", "tall")  # For the large networks.


def _row(name: str, maker: str, parameters: dict[str, Any], **options: Any) -> Row:
    return Row(name, maker, options, parameters)


def _yolo(name: str, yaml: str, parameters: dict[str, Any], **options: Any) -> Row:
    return _row(name, "ultralytics.Yolo", parameters, yaml=yaml, **options)


def _recorded(row: Row) -> Row:
    return replace(row, recorded=True)


_KEYS_OF_2023 = ("description", "author", "stride", "task", "batch", "imgsz", "names")

ULTRALYTICS = [
    _recorded(_yolo("yolo-detect", "yolo11n", NMS)),
    _yolo("yolo-oblong", "yolov8n", NMS, size=(160, 256)),
    _recorded(_yolo("yolo-dynamic", "yolo11n", NMS, dynamic=True)),
    replace(
        _yolo("yolo-stride-padding", "yolo11n", NMS, dynamic=True, rect=True),
        settings=("pad_multiple=32",),
    ),
    _recorded(_yolo("yolo-batch-4", "yolo11n", NMS, batch=4)),
    _recorded(_yolo("yolo-nms", "yolo11n", NMS, nms=True)),
    _recorded(_yolo("yolo-nms-dynamic", "yolo11n", NMS, nms=True, dynamic=True)),
    _recorded(_yolo("yolo-nms-free", "yolo26n", NO_NMS, nms=False)),
    _recorded(_yolo("yolo-nms-free-1-class", "yolo26n", NO_NMS, nms=False, classes=1)),
    _yolo("yolo-nms-2-classes", "yolo11n", NMS, nms=True, classes=2),
    _yolo("yolo-dense-2-classes", "yolo26n", NMS, classes=2),
    _recorded(_yolo("yolo-old-metadata", "yolov8n", NMS, metadata=("stride", "names"))),
    _recorded(_yolo("yolo-segment", "yolo11n-seg", NMS, size=(160, 160))),
    _recorded(_yolo("yolo-segment-nms-free", "yolo26n-seg", NO_NMS, nms=False, size=(160, 160))),
    _yolo("yolo-segment-nms", "yolo11n-seg", NMS, nms=True, size=(160, 160)),
    _recorded(_yolo("yolo-pose", "yolo11n-pose", NMS, classes=1, keypoints=(5, 3))),
    _recorded(_yolo("yolo-pose-xy", "yolo11n-pose", NMS, classes=2, keypoints=(6, 2))),
    _recorded(
        _yolo("yolo-pose-nms-free", "yolo26n-pose", NO_NMS, nms=False, classes=1, keypoints=(17, 3))
    ),
    _yolo("yolo-pose-nms", "yolo11n-pose", NMS, nms=True, classes=1, keypoints=(5, 3)),
    _recorded(_yolo("yolo-obb", "yolo11n-obb", TIGHT_NMS)),
    _recorded(_yolo("yolo-obb-nms-free", "yolo26n-obb", NO_NMS, nms=False)),
    _recorded(_yolo("yolo-classify", "yolo11n-cls", TOP_5, classes=10)),
    _yolo("yolo-classify-old-metadata", "yolov8n-cls", TOP_5, classes=10, metadata=_KEYS_OF_2023),
    _recorded(_yolo("yolo-rtdetr", "yolov8n-rtdetr", NO_NMS)),
    _recorded(_yolo("yolo-semantic", "yolo26n-sem", {})),
    _recorded(_yolo("yolo-semantic-logits", "yolo26n-sem", {}, size=(128, 128), logits=True)),
]

_YOLOX_NANO = Row(
    "yolox-nano",
    "yolox.TrainedYolox",
    parameters={"confidence": 0.05, "iou": 0.45},
    labels=True,
    photos=("cat", *photos.CONTRASTY),
    needs_data="models/yolox_nano.onnx",
)

_UNROUNDED_PADDING = Reason(
    "YOLOv5 pads by whole pixels, but its scale_boxes takes off the unrounded padding: 69.69 for "
    "69 in the tall photo, which comes to 1.1 px",
    Bar(pixels=1.25),
)

OTHER_YOLOS = [
    Row("yolov5", "yolov5.YoloV5", {}, TIGHT_NMS, recorded=True, reason=_UNROUNDED_PADDING),
    replace(
        _row("deepstream", "deepstream.DeepStream", TIGHT_NMS, yaml="yolo11n"),
        labels=True,
        recorded=True,
    ),
    _YOLOX_NANO,
    replace(_YOLOX_NANO, name="yolox-nano-decoded", options={"decoded": True}),
    _recorded(_row("yolox-random", "yolox.RandomYolox", TIGHT_NMS)),
    _recorded(_row("yolox-random-decoded", "yolox.RandomYolox", TIGHT_NMS, decoded=True)),
]


def _trained(name: str, maker: str, parameters: dict[str, Any], **options: Any) -> Row:
    return Row(name, f"transformers.{maker}", options, parameters, photos=FEW_PHOTOS)


_RESNET = "microsoft/resnet-50"
_DETR = {"confidence": 0.1}

HUGGING_FACE = [
    _recorded(_trained("hf-vit", "Classifier", TOP_5, model="google/vit-base-patch16-224")),
    _recorded(_trained("hf-resnet", "Classifier", TOP_5, model=_RESNET, file="onnx/model.onnx")),
    _recorded(_row("hf-convnext-384", "transformers.ConvNext", TOP_5)),
    _recorded(_row("hf-multi-label", "transformers.MultiLabel", {"confidence": 0.5})),
    _recorded(_trained("hf-dinov2", "Dinov2", {})),
    _trained("hf-dinov2-tokens", "Dinov2Tokens", {}),
    _recorded(_row("hf-clip", "transformers.Clip", {})),
    _recorded(_row("hf-segformer", "transformers.SegFormer", {})),
    _recorded(_trained("hf-detr", "Detr", _DETR)),
    _recorded(_trained("hf-detr-mask", "Detr", _DETR, mask="free", edges=(320, 533))),
    _recorded(_trained("hf-detr-mask-64", "Detr", _DETR, mask="fixed", edges=(320, 533))),
    _recorded(_row("hf-rtdetr", "rt_detr.RtDetr", NO_NMS)),
    Row("timm-resnet", "timm.Timm", {}, TOP_5, photos=photos.NAMES, recorded=True),
]

_PROCESSORS = ("ViT", "DeiT", "Beit", "Siglip", "ConvNext", "Bit", "CLIP", "Segformer")
HUGGING_FACE += [
    Row(
        f"hf-defaults-{name.lower()}",
        "transformers.ProcessorDefaults",
        {"processor": name},
        TOP_5,
    )
    for name in (*_PROCESSORS, "MobileNetV1", "MobileNetV2")
]

TORCHVISION = [
    _recorded(_row("tv-faster-rcnn", "torchvision.FasterRcnn", {"confidence": 0.5})),
    _recorded(_row("tv-retinanet", "torchvision.RetinaNet", {"confidence": 0.5})),
    _row("tv-ssd", "torchvision.Ssd", {"confidence": 0.5}),
    _recorded(_row("tv-mask-rcnn", "torchvision.MaskRcnn", {"confidence": 0.5})),
    _recorded(_row("tv-deeplab", "torchvision.DeepLab", {})),
    # A bare vector of ten may as well be an embedding. The count of its labels tells.
    Row("tv-classifier", "torchvision.Classifier", {}, TOP_5, labels=True, recorded=True),
    Row("external-data", "torchvision.Classifier", {"scattered": True}, TOP_5, labels=True),
    Row("external-data-dynamo", "torchvision.Classifier", {"dynamo": True}, TOP_5, labels=True),
]

DETRS = [
    _recorded(_row("rtdetr-with-sizes", "rt_detr.WithPostProcessor", NO_NMS)),
    _recorded(_row("rfdetr", "rfdetr.RfDetr", {"confidence": 0.5}, classes=6)),
    _recorded(_row("rfdetr-3-classes", "rfdetr.RfDetr", {"confidence": 0.5}, classes=3)),
]

_RAW_YOLO = Row("yolo-raw", "grid_heads.RawYolo", {"yaml": "yolov8n"}, NMS, labels=True)
GRID_HEADS = [
    _recorded(_RAW_YOLO),
    replace(_RAW_YOLO, name="yolo-raw-apart", options={"yaml": "yolov8n", "apart": True}),
    _recorded(_row("picodet", "grid_heads.PicoDet", TIGHT_NMS)),
    _recorded(_row("scrfd", "grid_heads.Scrfd", TIGHT_NMS)),
    _recorded(_row("scrfd-points", "grid_heads.Scrfd", TIGHT_NMS, points=True)),
]

# The one left out has only `stride` and `names`, as YOLOv5's files and those of its forks have.
_STATED = {row.name for row in ULTRALYTICS + HUGGING_FACE} - {"yolo-old-metadata"}
EXPORTS = {
    row.name: replace(row, stated=row.name in _STATED)
    for row in ULTRALYTICS + OTHER_YOLOS + HUGGING_FACE + TORCHVISION + DETRS + GRID_HEADS
}


def _control(name: str, setting: str) -> Row:
    spoilt = f"{name}-wrong-{setting.partition('=')[0]}"
    return replace(EXPORTS[name], name=spoilt, settings=(setting,), recorded=False, control_of=name)


CONTROLS = [
    _control("yolo-detect", "mean=0.1"),
    _control("yolo-detect", "resize=stretch"),
    _control("timm-resnet", "mean=0"),
    _control("timm-resnet", "resize=stretch"),
    _control("hf-dinov2", "mean=0"),
    _control("hf-segformer", "mean=0"),
]

ROWS = {**EXPORTS, **{row.name: row for row in CONTROLS}}
