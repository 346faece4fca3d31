"""Models that override `post_process_batch_request`, to work on a whole request.

Such an override usually edits the tensors that `super()` gives it. Tensors hold less than results
do, so the results are kept, and whatever the override left alone is sent from those.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from triton_python_model.backend.context import Context
from triton_python_model.backend.hooks import Hook, for_each_image
from triton_python_model.errors import ResultError
from triton_python_model.formats import Result
from triton_python_model.task.labels import labels_of

if TYPE_CHECKING:
    from triton_python_model.task.driver import PostDriver

BATCH_HOOK = "post_process_batch_request"


class BatchHook:
    def __init__(self, driver: PostDriver) -> None:
        self._driver, self._override = driver, Hook(driver.model, BATCH_HOOK)
        # For each image of the current request: its result, and a snapshot of its arrays.
        self._handed_out: list[tuple[Result, Any]] = []

    def hand_out(self, request: Any) -> Any:
        """What `super().post_process_batch_request` gives."""
        driver = self._driver
        results = for_each_image(driver.answer, *driver.split(request))
        if not (driver.result_type.tensor_form or driver.result_type._takes_any_outputs):
            return results
        tensors = driver.stack(results)
        snapshots = driver.outputs.unstack(copy.deepcopy(tensors))
        self._handed_out = list(zip(results, snapshots, strict=True))
        return tensors

    def results(self, request: Any, contexts: list[Context]) -> list[Result]:
        """Call the override, and make a result for each image of what it gives."""
        self._handed_out = []
        returned = self._override(request)
        if isinstance(returned, list | tuple) and any(isinstance(r, Result) for r in returned):
            images = list(returned)
        else:
            images = self._driver.outputs.unstack(returned)
        if len(images) != len(contexts):
            raise ResultError(f"{BATCH_HOOK} gave {len(images)} results for {len(contexts)} images")
        return for_each_image(self._result, images, contexts)

    def _result(self, returned: Any, context: Context) -> Result:
        if isinstance(returned, Result) or context.index >= len(self._handed_out):
            return self._driver.to_result(returned, context)
        original, snapshot = self._handed_out[context.index]
        if _same_arrays(returned, snapshot):
            return original
        if lost := original._lost_in_tensors():
            raise ResultError(
                f"the tensor form has no place for {lost}, so {BATCH_HOOK} cannot edit it. "
                "Make the change in post_process_per_image, or return a list of results."
            )
        edited = self._driver.to_result(returned, context)
        return original._carry_over_to(edited, labels_of(self._driver.model))


def _same_arrays(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping) != isinstance(second, Mapping):
        return False
    if isinstance(first, Mapping):
        return list(first) == list(second) and _same_arrays([*first.values()], [*second.values()])
    return len(first) == len(second) and all(
        np.array_equal(one, other) and np.asarray(one).dtype == np.asarray(other).dtype
        for one, other in zip(first, second, strict=True)
    )
