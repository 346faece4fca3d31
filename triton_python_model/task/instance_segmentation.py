"""Post-processing for TASK_INSTANCE_SEGMENTATION."""

from triton_python_model.formats import Instances
from triton_python_model.task.base import PostModel

__all__ = ["Instances", "PostInstanceSegmentationModel"]


class PostInstanceSegmentationModel(PostModel, result=Instances):
    """The hook returns `Instances`, or box-sized masks, ltwh boxes (n, 4), labels and scores."""

    _triton_stub = (
        "Instances.from_input_masks",
        "[],  # (n, h, w) logits that span the network's input",
        "geometry=context.geometry,",
        "scores=[],  # (n,)",
        "labels=[],  # (n,) class indices or names",
    )
