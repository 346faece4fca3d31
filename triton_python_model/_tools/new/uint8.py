"""`new --uint8`: moving the cast and the normalisation from `pre` into the network's graph."""

from dataclasses import replace
from functools import partial

from triton_python_model._local.repository.onnx_file import read_model
from triton_python_model._resolver import ParameterResolver
from triton_python_model._tools.new import onnx_copy
from triton_python_model._tools.new.fitting import as_levels
from triton_python_model._tools.new.onnx_network import OnnxNetwork
from triton_python_model._tools.new.plan import Plan
from triton_python_model._tools.new.recipes import NORMALISING
from triton_python_model._tools.new.source import IN_GRAPH
from triton_python_model.backend.config import TensorSpec
from triton_python_model.errors import ConfigError
from triton_python_model.preprocess import PreImageModel
from triton_python_model.presets.kit import settings_from

FLAG = "--uint8"


def with_uint8(plan: Plan) -> tuple[Plan, str]:
    """The plan for the edited network, and a line that tells the user."""
    network = plan.source
    assert isinstance(network, OnnxNetwork)
    signature, image = network.signature, network.signature.image
    if image.data_type == "TYPE_UINT8":
        return plan, f"The network takes UINT8 already, so {FLAG} changes nothing."
    texts = {name: choice.value for name, choice in plan.settings.items()}
    values = dict(ParameterResolver(PreImageModel(), texts).defaults)
    how = onnx_copy.Normalisation(
        signature.is_channels_first,
        values["channel_order"] == "bgr" and signature.channels == 3,
        values["divide_by"],
        values["mean"],
        values["std"],
    )
    _require_usable(how, signature.channels)

    moving = NORMALISING if values["channel_order"] == "grey" else ("channel_order", *NORMALISING)
    kept = {name: choice for name, choice in plan.settings.items() if name not in moving}
    settings = kept | settings_from(FLAG, layout="hwc", divide_by=1)
    if how.is_bgr and len(values["pad_value"]) > 1:  # It goes by the order that `pre` sends.
        settings |= settings_from(FLAG, pad_value=values["pad_value"][::-1])
    moved = " ".join(f"{name}={texts[name]}" for name in moving if name in texts)
    # ultralytics' client would read the usual parameters, and then send floats.
    reading = replace(plan.reading, network_parameters={IN_GRAPH: moved})

    name = onnx_copy.unused_name(read_model(network.path), f"{image.name}_uint8")
    dims = (*image.dims[:-3], *signature.sides, signature.channels)
    edited = network.edited(
        replace(signature, image=TensorSpec(name, "TYPE_UINT8", dims)),
        partial(onnx_copy.take_uint8, old_name=image.name, new_name=name, how=how),
        partial(onnx_copy.add_metadata, key=IN_GRAPH, value=moved),
    )
    line = (
        f"{plan.names.pre} makes UINT8 pixels. The graph in {plan.names.network} has {moved}; "
        "to change those, run new again."
    )
    order = slice(None, None, -1 if how.is_bgr else 1)
    examples = [replace(e, planes=as_levels(e.planes, values)[order]) for e in plan.examples]
    return replace(plan, source=edited, reading=reading, settings=settings, examples=examples), line


def _require_usable(how: onnx_copy.Normalisation, channels: int) -> None:
    """`pre` would refuse these, but will not see them."""
    if {len(how.mean), len(how.std)} - {1, channels}:
        raise ConfigError(f"set mean and std to one value, or one for each of {channels} channels")
    if 0 in (*how.std, how.divide_by):
        raise ConfigError("std and divide_by must not be 0")
