"""One model in place of an ensemble: a task's class also runs pre-processing and the network.

The network runs in the model's own process, or is another model that it calls through BLS.
"""

import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import ClassVar

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.backend import triton
from triton_python_model.backend.config import (
    BLS_NETWORK,
    GEOMETRY,
    GEOMETRY_SPEC,
    ModelConfig,
    TensorSpec,
    beside_geometry,
)
from triton_python_model.backend.job import FAILURES, Job, Tensors, batch, unbatch
from triton_python_model.backend.loading import made_up
from triton_python_model.backend.loop import Stage
from triton_python_model.backend.onnx_session import describe_network, open_session, usable_cores
from triton_python_model.errors import CalleeError, ConfigError, describe
from triton_python_model.parameters import ParameterResolver, Setting, fold
from triton_python_model.preprocess.extra_outputs import EXTRA_OUTPUTS, image_inputs
from triton_python_model.preprocess.model import Host, PreImageModel, load_within
from triton_python_model.preprocess.pixels_output import PIXELS

_LONGEST_LOAD = 60  # In seconds.


class NetworkStage(Stage):
    """Runs a network once for each group of same-sized images in a call of `execute`."""

    step = "network"
    before: ClassVar[Sequence[Stage]] = ()  # The stages that come before the pixels.

    def __init__(
        self,
        config: ModelConfig,
        name: str,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
    ) -> None:
        """The dims of the network's tensors have their batch axis."""
        image, *others = image_inputs(inputs)
        if others or not image.dims:
            raise ConfigError(
                f"{name} takes {', '.join(map(str, inputs))}. "
                f"Expected one image, and besides it only {' or '.join(EXTRA_OUTPUTS)}."
            )
        fixed_batch = max(0, image.dims[0]) if config.batched else 0
        if 0 < fixed_batch < config.max_batch_size:
            raise ConfigError(f"set max_batch_size to the network's batch, {fixed_batch}")
        self._config, self._image_name = replace(config, fixed_batch=fixed_batch), image.name
        self.output_names = [spec.name for spec in outputs]

        rows = {spec.dims[:1] for spec in outputs}
        self._has_a_row_for_each_image = config.batched and rows <= {(), (-1,), image.dims[:1]}

        # One image's tensors, under the names that the steps on either side have for them.
        self.inputs = self._for_one_image({PIXELS if s is image else s.name: s for s in inputs})
        self.outputs = self._for_one_image(
            {beside_geometry(spec.name, self.output_names): spec for spec in outputs}
        )
        # The latest inputs and outputs, for `check` and `run --dump`.
        self.last_run: tuple[Tensors, Tensors] = ({}, {})

    def run(self, jobs: Sequence[Job]) -> None:
        self.last_run = ({}, {})
        if len(jobs) > 1 and self._has_a_row_for_each_image:
            with suppress(*FAILURES):  # Retried one by one below, only the bad request fails.
                outputs = iter(self._by_size([i for job in jobs for i in job.images], jobs[0]))
                for job in jobs:
                    job.images = list(islice(outputs, len(job.images)))
                return
        super().run(jobs)

    def run_one(self, job: Job) -> None:
        job.images = self._by_size(job.images, job)

    def _infer(self, feeds: Tensors, job: Job) -> Iterable[Array]:
        """Return the network's outputs in order. `job` is one of the batch's requests."""
        raise NotImplementedError

    def _by_size(self, images: list[Tensors], job: Job) -> list[Tensors]:
        places, outputs = defaultdict(list), dict[int, Tensors]()
        for place, image in enumerate(images):
            places[image[PIXELS].shape].append(place)
        for group in places.values():
            outputs |= zip(group, self._call([images[place] for place in group], job), strict=True)
        return [outputs[place] for place in range(len(images))]

    def _call(self, images: list[Tensors], job: Job) -> list[Tensors]:
        feeds = batch(images, self.inputs, self._config)
        geometry, feeds[self._image_name] = feeds.pop(GEOMETRY), feeds.pop(PIXELS)
        outputs: Tensors = {}
        self.last_run = (feeds | {GEOMETRY: geometry}, outputs)
        # Not strict: the last name is the geometry's.
        for name, array in zip(self.outputs, self._infer(feeds, job), strict=False):
            outputs[name] = array[..., None] if array.ndim == self._config.batched else array
            if self._config.batched and len(array) != len(feeds[self._image_name]):
                raise ConfigError(
                    f"the output {name!r} must have one row for each image; got {describe(array)}"
                )
        return unbatch(outputs | {GEOMETRY: geometry}, self._config)

    def _for_one_image(self, specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
        return {
            name: TensorSpec(name, spec.data_type, spec.dims[self._config.batched :] or (1,))
            for name, spec in specs.items()
        } | {GEOMETRY: GEOMETRY_SPEC}


class InProcessNetwork(NetworkStage):
    """Runs an ONNX file in an ONNX Runtime session of its own."""

    in_process_network = Setting(str, "", required=True)
    in_process_outputs = Setting(tuple[str, ...], ())
    intra_op_thread_count = Setting(int, minimum=1)

    def __init__(self, config: ModelConfig, folder: str, siblings: Sequence[type]) -> None:
        self.parameters = ParameterResolver(self, config.parameters, siblings)
        threads = self.intra_op_thread_count or _share_of_the_cores(config)
        self._session = open_session(os.path.join(folder, self.in_process_network), threads=threads)
        network = describe_network(self._session)
        names = self.in_process_outputs or network.outputs
        if unknown := [name for name in names if name not in network.outputs]:
            raise ConfigError(
                f"in_process_outputs has {unknown}, but the network has {list(network.outputs)}"
            )
        outputs = [network.outputs[name] for name in names]
        super().__init__(config, self.in_process_network, list(network.inputs.values()), outputs)

    def _infer(self, feeds: Tensors, job: Job) -> Iterable[Array]:
        return map(np.asarray, self._session.run(self.output_names, feeds))


class SkipCancelled(Stage):
    """Drops cancelled requests. Triton delivers those that were cancelled while queued."""

    step = "pre"

    def run_one(self, job: Job) -> None:
        if not job.is_warm_up and job.request.is_cancelled():
            raise CalleeError("the request was cancelled", "CANCELLED")


class BlsNetwork(NetworkStage):
    """Calls another model. BLS cannot ask for its config, so settings declare its tensors."""

    before = (SkipCancelled(),)

    bls_network = Setting(str, "", required=True)
    bls_inputs = Setting(tuple[str, ...], (), required=True)
    bls_outputs = Setting(tuple[str, ...], (), required=True)

    def __init__(self, config: ModelConfig, folder: str, siblings: Sequence[type]) -> None:
        self.parameters = ParameterResolver(self, config.parameters, siblings)
        if BLS_NETWORK not in config.parameters:  # Tools find the network by this key.
            raise ConfigError(f"the parameter must be spelled exactly {BLS_NETWORK}")
        if self.bls_network == config.name:
            raise ConfigError(f"{BLS_NETWORK} must name the network's model, and not this one")
        inputs, outputs = (
            list(map(TensorSpec.from_text, texts)) for texts in (self.bls_inputs, self.bls_outputs)
        )
        self.stated = {"input": inputs, "output": outputs}
        super().__init__(config, self.bls_network, inputs, outputs)
        # `update` pins a version, which Triton may load before the network that came with it.
        is_update = triton.is_real() and "specific" in config.raw["version_policy"]
        self._loaded_by = time.monotonic() + _LONGEST_LOAD if is_update else -math.inf

    def _infer(self, feeds: Tensors, job: Job) -> Iterable[Array]:
        if job.is_warm_up:  # While the server starts, it refuses every call.
            rows = (len(feeds[self._image_name]),) * self._config.batched
            return [made_up(s, rows + s.dims[len(rows) :]) for s in self.stated["output"]]
        name, wanted = self.bls_network, self.output_names
        arrays = triton.call_when_loaded(
            name,
            lambda: triton.new_request(name, feeds, wanted, parent=job.request).exec(),
            self._loaded_by,
        )
        return [arrays[output] for output in wanted]


Siblings = tuple[type[PreImageModel], type[InProcessNetwork | BlsNetwork]]


def sibling_classes(post: object, config: ModelConfig) -> Siblings:
    """Return the pre-processing class and the network class that run inside a task's model."""
    network = BlsNetwork if BLS_NETWORK in map(fold, config.parameters) else InProcessNetwork
    return getattr(post, "preprocessor", PreImageModel), network


def first_stages(
    post: object, config: ModelConfig, args: Mapping[str, str]
) -> tuple[list[Stage], Mapping[str, TensorSpec]]:
    """Return the stages up to the network's, and the network's outputs for one image."""
    pre_class, network_class = sibling_classes(post, config)
    folder = os.path.join(args["model_repository"], args["model_version"])
    network = network_class(config, folder, [pre_class, type(post)])
    host = Host(config, network.inputs, [network_class, type(post)])
    return [*network.before, load_within(host, pre_class(), args), network], network.outputs


def _share_of_the_cores(config: ModelConfig) -> int:
    """Return the number of cores for each instance. Outside Triton, there is one instance."""
    groups = config.raw["instance_group"] if triton.is_real() else ()
    return max(1, usable_cores() // max(1, sum(group["count"] for group in groups)))
