"""Finding a model's pre-processing and its network, in any of the layouts."""

from pathlib import Path

from triton_python_model._local.fake.messages import InferenceRequest, InferenceResponse, arrays_of
from triton_python_model._local.runtime import onnx_backend
from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.python_model import PythonModel
from triton_python_model._tensors import Array
from triton_python_model.backend.model import Model, parts_of
from triton_python_model.backend.triton import input_arrays
from triton_python_model.preprocess import PreImageModel
from triton_python_model.task.network import InProcessNetwork, NetworkStage


def stages_of(model: LocalModel) -> list[object]:
    """The objects that do this model's own work, in their order."""
    if isinstance(model.instance, Model):
        return parts_of(model.instance) or [model.instance]
    return [] if model.instance is None else [model.instance]


def pre_of(model: LocalModel) -> PreImageModel | None:
    return next((stage for stage in stages_of(model) if isinstance(stage, PreImageModel)), None)


def weights_of(model: LocalModel) -> Path | None:
    """The ONNX file that this model runs."""
    for stage in stages_of(model):
        if isinstance(stage, InProcessNetwork | onnx_backend.TritonPythonModel):
            assert isinstance(model, PythonModel)
            return model._file.with_name(getattr(stage, "in_process_network", model._file.name))
    return None


def network_tensors(
    model: LocalModel, request: InferenceRequest, response: InferenceResponse
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The inputs and outputs of the model's network, if it has one, in its latest request."""
    for stage in stages_of(model):
        if isinstance(stage, NetworkStage):
            return stage.last_run
        if isinstance(stage, onnx_backend.TritonPythonModel):
            fed = input_arrays(request)
            return fed, {} if response.has_error() else arrays_of(response)
    return {}, {}
