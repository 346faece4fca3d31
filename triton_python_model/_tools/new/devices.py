"""`new --device`: the two layouts that move fewer bytes than the plain ensemble."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from triton_python_model._tensors import numpy_type
from triton_python_model._tools.new.best_class import reduced_outputs
from triton_python_model._tools.new.plan import Plan
from triton_python_model.backend.onnx_session import usable_cores
from triton_python_model.presets.kit import Tensor, settings_from

_MOST_INSTANCES = 8  # They use cores better than threads do, but each holds the weights.


def in_one_model(plan: Plan) -> tuple[Plan, str]:
    """The plan for `--device cpu`, and a line that tells the user."""
    signature, names = plan.source.signature, [output.name for output in plan.reading.outputs]
    # A list with commas cannot hold every name.
    outputs = names if re.fullmatch(r"[\w./:-]*", "".join(names)) else json.dumps(names)
    settings = settings_from(
        "--device cpu", in_process_network="model.onnx", in_process_outputs=outputs
    )
    # The ensemble's `pre` has these in its dims.
    stated: dict[str, object] = {"layout": "chw" if signature.is_channels_first else "hwc"}
    stated |= {} if -1 in signature.sides else {"size": signature.sides}
    settings = settings_from("the network's input", **stated) | plan.settings | settings
    instances = min(usable_cores(), _MOST_INSTANCES)
    line = (
        f"{plan.names.ensemble} is one model, which runs the network on the CPU. Its instance "
        f"count, {instances}, suits this machine; each takes its share of the server's cores."
    )
    return replace(plan, settings=settings, instances=instances), line


def what_they_would_save(plan: Plan) -> str:
    signature, outputs = plan.source.signature, plan.reading.outputs
    pixels = Tensor("", signature.image.data_type, (signature.channels, *plan.input_size))
    now = _megabytes([pixels, *outputs])
    least = _megabytes(
        [replace(pixels, data_type="TYPE_UINT8"), *(reduced_outputs(plan) or outputs)]
    )
    return (
        f"Triton copies {now:.1f} MB between these models for each image. With --device gpu it "
        f"would be {least:.1f} MB, and with --device cpu none."
    )


def _megabytes(tensors: Sequence[Tensor]) -> float:
    return (
        sum(math.prod(t.shape) * np.dtype(numpy_type(t.data_type)).itemsize for t in tensors) / 1e6
    )
