"""A made-up first request, to find what fails only when a model runs."""

from triton_python_model.backend.config import GEOMETRY, ModelConfig
from triton_python_model.backend.warm_up import trial_inputs

__all__ = ["leaves_nothing_to_guess", "trial_inputs"]


def leaves_nothing_to_guess(config: ModelConfig) -> bool:
    """Whether the config says all about the inputs, so that zeros are a fair request."""
    return all(
        -1 not in spec.dims and spec.data_type != "TYPE_STRING" and name != GEOMETRY
        for name, spec in config.inputs.items()
    )
