"""Post-processing for TASK_KEYPOINT."""

from triton_python_model.formats import Keypoints
from triton_python_model.task.base import PostModel

__all__ = ["Keypoints", "PostKeypointDetectionModel"]


class PostKeypointDetectionModel(PostModel):
    """The hook returns `Keypoints`, or keypoints (n, K, 3), ltwh boxes (n, 4) and scores (n,)."""

    _result_type = Keypoints

    def _set_up(self, model_folder: str) -> None:
        super()._set_up(model_folder)
        if not self.keep_batch_axis:
            self._hook_advice = (
                "\nIf the hook was written for whole batches, set keep_batch_axis = True."
            )
