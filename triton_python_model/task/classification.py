"""Post-processing for TASK_CLASSIFICATION."""

from collections.abc import Mapping
from typing import Any

from triton_python_model.backend.context import Context
from triton_python_model.formats import Classification, Result
from triton_python_model.formats.fields.plain import class_ids
from triton_python_model.parameters import Parameter, Setting
from triton_python_model.task.base import PostModel, labels_of
from triton_python_model.task.confidence import are_confident, own_confidences

__all__ = ["Classification", "PostClassificationModel"]


class PostClassificationModel(PostModel, result=Classification):
    """Its hook returns `Classification`, or an array of class scores. No softmax is applied.

    Examples:
        >>> class TritonPythonModel(PostClassificationModel):
        ...     def post_process_per_image(self, inputs):
        ...         return Classification(scores=inputs[0].ravel())
    """

    top_k = Parameter(int, 1, minimum=1)
    multi_label = Setting(bool, False)
    confidence = Parameter(float, 0.5, minimum=0, maximum=1, only_with="multi_label")
    class_confidence = Parameter(tuple[str, ...], (), only_with="multi_label")

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        for spec in self._triton_outputs.specs:
            if spec.shape[-1] != -1:
                labels_of(self).expect(spec.shape[-1])

    def _triton_result(self, returned: Any, context: Context) -> Result:
        result = super()._triton_result(returned, context)
        assert isinstance(result, Classification)
        if result.top_k is None:
            result = result._replace_unchecked({"top_k": context.parameters["top_k"]})
        if context.parameters["multi_label"] and result.match_count is None:
            classes = result._classes()
            if own_confidences(self, context):
                classes = class_ids(classes, result.class_ids, labels_of(self))
            result = result._matching(are_confident(self, context, result.scores, classes))
        return result
