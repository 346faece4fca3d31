"""Post-processing for TASK_KEYPOINT."""

from collections.abc import Mapping

from triton_python_model.backend.hooks import overrides
from triton_python_model.formats import Keypoints
from triton_python_model.task.base import PostModel

__all__ = ["Keypoints", "PostKeypointDetectionModel"]


class PostKeypointDetectionModel(PostModel, result=Keypoints):
    """The hook returns `Keypoints`, or keypoints (n, K, 3), ltwh boxes (n, 4) and scores (n,).

    Examples:
        >>> class TritonPythonModel(PostKeypointDetectionModel):
        ...     def post_process_per_image(self, inputs, context):
        ...         points = context.geometry.points_to_image(inputs[0].reshape(1, -1, 3))
        ...         whole = context.geometry.visible_box
        ...         return Keypoints(keypoints=points, xyxy=[whole], scores=[1])
    """

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        # Instill's keypoint hook got whole batches, unlike its others. One written for it fails.
        if overrides(self, "post_process_per_image") and not self.keep_batch_axis:
            advice = "\nIf the hook was written for whole batches, set keep_batch_axis = True."
            self._triton_hook.advice = advice
