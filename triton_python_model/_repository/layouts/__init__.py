"""The ways to serve one network. `new` writes them, and `update` and `check` find them again."""

from __future__ import annotations

from triton_python_model._local.repository.folders import ENSEMBLE, ModelFolder
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._local.runtime.stages import stages_of
from triton_python_model._repository.graph_edits import EDITS, UINT8
from triton_python_model._repository.layouts.base import InService, Layout, Names
from triton_python_model._repository.layouts.ensemble import Ensemble
from triton_python_model._repository.layouts.one_model import FrontModel, InProcess
from triton_python_model.backend.config import ModelConfig
from triton_python_model.task.network import BlsNetwork, InProcessNetwork


def layout_for(device: str | None, uint8: bool, name: str | None) -> Layout:
    """For the flags of `new`."""
    names, edits = Names.of(name), [UINT8] * uint8
    if device == "cpu":
        return InProcess.named(names.ensemble, names.ensemble, edits)
    if device == "gpu":
        return FrontModel.named(names.ensemble, names.network, EDITS)
    return Ensemble(names, edits)


def in_service(name: str, runner: Runner) -> InService | None:
    """What a model serves, if it has one of the layouts. This loads its Python steps."""
    folder = ModelFolder.read(runner.path / name)
    if folder.kind == ENSEMBLE:
        return Ensemble.find(ModelConfig.from_dict(folder.config), runner)
    model = runner.model(name)
    for stage in stages_of(model):
        if isinstance(stage, InProcessNetwork):
            return InProcess.find(model, stage)
        if isinstance(stage, BlsNetwork):
            return FrontModel.find(model, stage)
    return None
