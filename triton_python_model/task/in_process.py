"""One model in place of an ensemble: a task's class runs the two steps before it by itself.

Each step gets the config that it would have in the ensemble, worked out from the ONNX file.
"""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from triton_python_model._resolver import ParameterResolver
from triton_python_model._tensors import Array
from triton_python_model.backend import triton
from triton_python_model.backend.config import GEOMETRY, ModelConfig, TensorSpec, beside_geometry
from triton_python_model.backend.metrics import Tally
from triton_python_model.backend.onnx_session import describe_network, open_session, usable_cores
from triton_python_model.errors import ConfigError
from triton_python_model.parameters import Setting, declarations, fold
from triton_python_model.preprocess import PreImageModel
from triton_python_model.preprocess.extra_outputs import EXTRA_OUTPUTS
from triton_python_model.preprocess.pixels_output import PIXELS


class InProcessNetwork:
    in_process_network = Setting(str, "", required=True)
    in_process_outputs = Setting(tuple[str, ...], ())
    intra_op_thread_count = Setting(int, minimum=1)

    def __init__(self, post: object, args: Mapping[str, str]) -> None:
        self._config = config = ModelConfig.from_dict(json.loads(args["model_config"]))
        vars(self).update(ParameterResolver(self, config.parameters).attributes)
        file = os.path.join(
            args["model_repository"], args["model_version"], self.in_process_network
        )
        self._session = open_session(file, threads=self.intra_op_thread_count or self._threads())
        network = describe_network(self._session)
        self._outputs = list(self.in_process_outputs or network.outputs)
        if unknown := [name for name in self._outputs if name not in network.outputs]:
            raise ConfigError(
                f"in_process_outputs has {unknown}, but the network's are {list(network.outputs)}"
            )
        self._image = self._image_input(network)
        self._fixed_batch = self._image.dims[0] if config.batched else -1
        if 0 < self._fixed_batch < config.max_batch_size:
            raise ConfigError(f"set max_batch_size to the network's batch, {self._fixed_batch}")

        to_post = {beside_geometry(n, network.outputs): network.outputs[n] for n in self._outputs}
        from_pre = {PIXELS if s is self._image else n: s for n, s in network.inputs.items()}
        self._from_pre, self._to_post = [*from_pre, GEOMETRY], list(to_post)
        pre_class = getattr(post, "preprocessor", PreImageModel)
        self._stages = (pre_class, InProcessNetwork, type(post))
        self.pre: PreImageModel = pre_class()
        # By its class, so that it has no warm-up apart from this model's.
        pre_class.initialize(self.pre, {**args, **self._config_of(pre_class, "output", from_pre)})
        self.post_args = {**args, **self._config_of(type(post), "input", to_post)}
        # What pre-processing and the network last gave, for `check` and `run --dump`.
        self.last_run: tuple[dict[str, Array], dict[str, Array]] = ({}, {})

    def run(self, request: Any, tally: Tally) -> Any:
        """The request that the ensemble would make of its last step."""
        self.last_run = ({}, {})
        feeds = self.pre._triton_driver.outputs_for(request, self._from_pre)
        geometry, feeds[self._image.name] = feeds.pop(GEOMETRY), feeds.pop(PIXELS)
        count = len(geometry)
        if is_short := count < self._fixed_batch:  # It is filled with its last image.
            feeds = {n: a.take(range(self._fixed_batch), 0, mode="clip") for n, a in feeds.items()}
        outputs: dict[str, Array] = {}
        self.last_run = (feeds | {GEOMETRY: geometry}, outputs)
        tally.enter("network")
        arrays = self._session.run(self._outputs, feeds)
        tally.enter("post")
        for name, array in zip(self._to_post, map(np.asarray, arrays), strict=True):
            rows = array[:count] if is_short else array
            outputs[name] = rows[..., None] if rows.ndim == self._config.batched else rows
        return triton.RequestWith(request, outputs | {GEOMETRY: geometry})

    def _threads(self) -> int:
        """This instance's share of the cores. Outside Triton, there is only one."""
        groups = self._config.raw["instance_group"] if triton.is_real() else ()
        return max(1, usable_cores() // max(1, sum(group["count"] for group in groups)))

    def _image_input(self, network: ModelConfig) -> TensorSpec:
        specs = list(network.inputs.values())
        images = [spec for spec in specs if spec.name not in EXTRA_OUTPUTS] or specs
        if len(images) != 1 or not images[0].dims:
            raise ConfigError(
                f"{self.in_process_network} takes {', '.join(map(str, specs))}. Expected one "
                f"image, and besides it only {' or '.join(EXTRA_OUTPUTS)}."
            )
        return images[0]

    def _config_of(self, stage: type, side: str, specs: Mapping[str, TensorSpec]) -> dict[str, str]:
        """With the network's tensors on one side, and no parameter that is only another's."""
        config = self._config
        tensors = [
            {"name": name, "data_type": spec.data_type, "dims": spec.dims[config.batched :] or [1]}
            for name, spec in specs.items()
        ]
        tensors.append({"name": GEOMETRY, "data_type": "TYPE_FP32", "dims": [8]})
        declared = {s: set(map(fold, declarations(s, config.parameters))) for s in self._stages}
        foreign = set().union(*declared.values()) - declared[stage]
        parameters = {k: v for k, v in config.raw["parameters"].items() if fold(k) not in foreign}
        return {"model_config": json.dumps({**config.raw, side: tensors, "parameters": parameters})}
