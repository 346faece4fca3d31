"""Post-processing for TASK_CLASSIFICATION."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from triton_python_model.backend.context import Context
from triton_python_model.formats import Classification, Result
from triton_python_model.parameters import Parameter
from triton_python_model.task.base import PostModel

__all__ = ["Classification", "PostClassificationModel"]


class PostClassificationModel(PostModel):
    """The hook returns `Classification`, or a score for each class. No softmax is applied."""

    top_k = Parameter(int, 1, minimum=1)

    _result_type = Classification

    def _set_up(self, model_folder: str) -> None:
        super()._set_up(model_folder)
        for spec in self._triton_outputs.specs:
            if spec.shape[-1] != -1:
                self._class_labels.expect(spec.shape[-1])

    def _to_result(self, returned: Any, context: Context) -> Result:
        result = super()._to_result(returned, context)
        top_k = context.parameters["top_k"]
        if isinstance(result, Classification) and result.top_k is None and top_k > 1:
            return replace(result, top_k=top_k)
        return result
