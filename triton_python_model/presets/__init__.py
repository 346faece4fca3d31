"""Finished models for well-known networks. Subclass one as `TritonPythonModel`."""

from triton_python_model.presets.classification import SoftmaxClassification
from triton_python_model.presets.detr import DetrDetection
from triton_python_model.presets.mask_rcnn import MaskRcnnSegmentation
from triton_python_model.presets.preprocessing import (
    DetrPreprocess,
    TimmPreprocess,
    TorchvisionPreprocess,
    YoloPreprocess,
)
from triton_python_model.presets.semantic import SemanticSegmentation
from triton_python_model.presets.yolo import YoloDetection, YoloPose, YoloSegmentation

__all__ = [
    "DetrDetection",
    "DetrPreprocess",
    "MaskRcnnSegmentation",
    "SemanticSegmentation",
    "SoftmaxClassification",
    "TimmPreprocess",
    "TorchvisionPreprocess",
    "YoloDetection",
    "YoloPose",
    "YoloPreprocess",
    "YoloSegmentation",
]
