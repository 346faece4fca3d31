"""The result class of each task, with its JSON and its tensors."""

from triton_python_model.formats.base import Result, TensorForm
from triton_python_model.formats.classification import Classification
from triton_python_model.formats.detection import Detections, Keypoints, Texts
from triton_python_model.formats.document import parse_document
from triton_python_model.formats.embedding import Embedding
from triton_python_model.formats.maps import Depth, Matte
from triton_python_model.formats.objects import Objects, result_classes
from triton_python_model.formats.segmentation import Instances, Stuffs
from triton_python_model.formats.unspecified import RawOutputs

__all__ = [
    "Classification",
    "Depth",
    "Detections",
    "Embedding",
    "Instances",
    "Keypoints",
    "Matte",
    "Objects",
    "RawOutputs",
    "Result",
    "Stuffs",
    "TensorForm",
    "Texts",
    "parse_document",
    "result_classes",
]
