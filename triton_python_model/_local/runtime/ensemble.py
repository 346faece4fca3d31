"""An ensemble in this process."""

from collections.abc import Callable
from pathlib import Path

from triton_python_model._local.fake.messages import (
    InferenceRequest,
    InferenceResponse,
    arrays_of,
    client_request,
    failure,
    response_of,
)
from triton_python_model._local.repository.config import fill_in
from triton_python_model._local.repository.ensembles import (
    Step,
    ensemble_faults,
    running_order,
    steps_of,
)
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model._local.repository.rules import config_faults
from triton_python_model._local.runtime.local_model import LocalModel, refuse_faults
from triton_python_model._tensors import Array, shapes_agree
from triton_python_model.backend.config import ModelConfig
from triton_python_model.errors import InferenceError


class Ensemble(LocalModel):
    def __init__(self, folder: ModelFolder, load: Callable[[str, int | None], LocalModel]) -> None:
        self.folder, self.config = folder.path, ModelConfig.from_dict(fill_in(folder.config))
        refuse_faults(self.config.name, config_faults(folder.config))
        # A step without a version reads as 0, which the rules below explain.
        configs = {s.model: load(s.model, s.version or None).config for s in steps_of(self.config)}
        refuse_faults(self.config.name, ensemble_faults(self.config, configs))
        self._steps = [
            (step, load(step.model, step.version)) for step in running_order(self.config)
        ]

    def label_file(self, output: str) -> Path | None:
        """Its own, or that of the step that produces the output."""
        inherited = (
            model.label_file(name)
            for step, model in self._steps
            for name, tensor in step.outputs.items()
            if tensor == output
        )
        return super().label_file(output) or next(inherited, None)

    def _run(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: InferenceRequest) -> InferenceResponse:
        # Each tensor, and whether the model that made it has a batch axis.
        tensors = {t.name(): (t.as_numpy(), self.config.batched) for t in request.inputs()}
        try:
            for step, model in self._steps:
                inputs = _for_model(tensors, step, model.config)
                call = client_request(
                    inputs, step.outputs, request._parameters, request.request_id()
                )
                for name, array in arrays_of(model.execute([call])[0]).items():
                    tensors[step.outputs[name]] = (array, model.config.batched)
        except InferenceError as error:
            error.args = (f"in ensemble '{self.config.name}', {error}",)
            return failure(error)
        return response_of(
            {
                name: _rebatched(*tensors[name], spec.dims, self.config.batched)
                for name, spec in self.config.outputs.items()
                if name in tensors
            }
        )


def _for_model(
    tensors: dict[str, tuple[Array, bool]], step: Step, config: ModelConfig
) -> dict[str, Array]:
    return {
        name: _rebatched(*tensors[tensor], config.inputs[name].dims, config.batched)
        for name, tensor in step.inputs.items()
        if tensor in tensors
    }


def _rebatched(array: Array, is_batch: bool, dims: tuple[int, ...], wants_batch: bool) -> Array:
    """Between a model that batches and one that does not, Triton adds or drops an axis of 1."""
    fits = shapes_agree(array.shape, dims)
    if wants_batch and not is_batch and fits:
        return array[None]
    if is_batch and not wants_batch and not fits and len(array) == 1:
        return array[0, ...]
    return array
