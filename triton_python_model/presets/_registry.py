"""The presets that are installed."""

from triton_python_model._plugins import Plugins
from triton_python_model.pipeline import Pipeline
from triton_python_model.presets.kit import Preset
from triton_python_model.task.base import PostModel, result_class


def _checked(name: str, offered: object) -> Preset:
    if not isinstance(offered, Preset):
        raise TypeError(f"{offered!r} is not a kit.Preset")
    if not (
        (offered.read and issubclass(offered.model, PostModel) and result_class(offered.model))
        or (offered.assemble and issubclass(offered.model, Pipeline))
    ):
        raise TypeError("give it a task's class and `read`, or a Pipeline and `assemble`")
    return offered


PRESETS = Plugins("preset", _checked)
