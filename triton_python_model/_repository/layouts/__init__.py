"""The ways to serve one network. `new` writes them, and `update` and `check` find them again."""

from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._repository.layouts.base import InService, Layout, Names
from triton_python_model._repository.layouts.edits import EDITS, UINT8
from triton_python_model._repository.layouts.ensemble import Ensemble
from triton_python_model._repository.layouts.one_model import OneModel


def layout_for(device: str | None, uint8: bool, name: str | None) -> Layout:
    """For the flags of `new`."""
    edits = EDITS if device == "gpu" else [UINT8] * uint8
    return OneModel.named(name, edits) if device == "cpu" else Ensemble(Names.of(name), edits)


def in_service(model: LocalModel, runner: Runner) -> InService | None:
    """What a loaded model serves, if it has one of the layouts."""
    return OneModel.find(model, runner) or Ensemble.find(model, runner)
