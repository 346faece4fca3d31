"""The `model.py` that `new --task` writes, with a hook to fill in."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from triton_python_model.backend.config import TensorSpec
from triton_python_model.errors import ConfigError
from triton_python_model.formats.base import result_type
from triton_python_model.task import (
    classification,
    detection,
    embedding,
    instance_segmentation,
    keypoint,
    ocr,
    semantic_segmentation,
    unspecified,
)
from triton_python_model.task.base import PostModel

_BOXES = "xyxy=context.geometry.boxes_to_image([]),  # (n, 4), from input pixels"
_SCORES, _LABELS = "scores=[],  # (n,)", "labels=[],  # (n,) class indices or names"
# For each task: what its hook calls, and the arguments that give an empty answer.
_HOOKS: dict[Any, tuple[str, ...]] = {
    classification.PostClassificationModel: ("Classification", "scores=inputs[0].ravel(),"),
    detection.PostDetectionModel: ("Detections", _BOXES, _SCORES, _LABELS),
    keypoint.PostKeypointDetectionModel: (
        "Keypoints",
        "keypoints=context.geometry.points_to_image([]),  # (n, K, 3), from input pixels",
        *(_BOXES, _SCORES),
    ),
    instance_segmentation.PostInstanceSegmentationModel: (
        "Instances.from_input_masks",
        "[],  # (n, h, w) logits that span the network's input",
        *("geometry=context.geometry,", _SCORES, _LABELS),
    ),
    semantic_segmentation.PostSemanticSegmentationModel: (
        "Stuffs.from_class_map",
        "context.geometry.mask_to_image([[-1]]),  # (h, w) class indices; -1 is no class",
    ),
    embedding.PostEmbeddingModel: ("Embedding", "vector=inputs[0].ravel(),"),
    ocr.PostOcrModel: ("Texts", _BOXES, "texts=[],  # (n,)", _SCORES),
    unspecified.PostUnspecifiedModel: ("RawOutputs", 'arrays={"output": inputs[0]},'),
}


def task_class(name: str) -> type[PostModel]:
    tasks: list[type[PostModel]] = [t for t in _HOOKS if t._result_type is result_type(name)]
    if not tasks:
        raise ConfigError(f"there is no hook to start from for the task {name!r}")
    return tasks[0]


def model_with_hook(task: type[PostModel], tensors: Sequence[TensorSpec]) -> str:
    imports = ", ".join(sorted([task.__name__, task._result_type.__name__]))
    call, *arguments = _HOOKS[task]
    # JSON's string syntax is also Python's, and keeps a name on its own line.
    body = [
        f"# inputs[{json.dumps(spec.name, ensure_ascii=False)}] is "
        f"{spec.data_type.removeprefix('TYPE_')} {list(spec.dims)}"
        for spec in tensors
    ]
    body += ["# TODO: turn those into the values below.", f"return {call}("]
    body += [*(f"    {argument}" for argument in arguments), ")"]
    return (
        f"from {task.__module__} import {imports}\n\n\n"
        f"class TritonPythonModel({task.__name__}):\n"
        "    def post_process_per_image(self, inputs, context):\n"
    ) + "".join(f"        {line}\n" for line in body)
