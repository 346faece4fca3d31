"""One model in place of an ensemble: a task's class runs the two steps before it by itself."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from triton_python_model.backend import triton
from triton_python_model.backend.config import (
    GEOMETRY,
    GEOMETRY_SPEC,
    ModelConfig,
    TensorSpec,
    beside_geometry,
)
from triton_python_model.backend.job import FAILURES, Job, Tensors, batch, unbatch
from triton_python_model.backend.loop import Stage
from triton_python_model.backend.onnx_session import describe_network, open_session, usable_cores
from triton_python_model.errors import ConfigError, describe
from triton_python_model.parameters import ParameterResolver, Setting
from triton_python_model.preprocess.extra_outputs import EXTRA_OUTPUTS, image_inputs
from triton_python_model.preprocess.model import Host, PreImageModel, load_within
from triton_python_model.preprocess.pixels_output import PIXELS


class InProcessNetwork(Stage):
    """Runs an ONNX file once for all the images of a call that have one size."""

    step = "network"

    in_process_network = Setting(str, "", required=True)
    in_process_outputs = Setting(tuple[str, ...], ())
    intra_op_thread_count = Setting(int, minimum=1)

    def __init__(self, config: ModelConfig, folder: str, siblings: Sequence[type]) -> None:
        self.parameters = ParameterResolver(self, config.parameters, siblings)
        threads = self.intra_op_thread_count or _share_of_the_cores(config)
        self._session = open_session(os.path.join(folder, self.in_process_network), threads=threads)
        network = describe_network(self._session)
        self.output_names = list(self.in_process_outputs or network.outputs)
        if unknown := [name for name in self.output_names if name not in network.outputs]:
            raise ConfigError(
                f"in_process_outputs has {unknown}, but the network's are {list(network.outputs)}"
            )
        image, *others = image_inputs(list(network.inputs.values()))
        if others or not image.dims:
            raise ConfigError(
                f"{self.in_process_network} takes {', '.join(map(str, network.inputs.values()))}. "
                f"Expected one image, and besides it only {' or '.join(EXTRA_OUTPUTS)}."
            )
        fixed_batch = max(0, image.dims[0]) if config.batched else 0
        if 0 < fixed_batch < config.max_batch_size:
            raise ConfigError(f"set max_batch_size to the network's batch, {fixed_batch}")
        self._config, self._image_name = replace(config, fixed_batch=fixed_batch), image.name

        rows = {network.outputs[name].dims[:1] for name in self.output_names}
        self._has_a_row_for_each_image = config.batched and rows <= {(), (-1,), image.dims[:1]}

        # One image's tensors, under the names that the steps on either side have for them.
        self.inputs = self._for_one_image(
            {PIXELS if spec is image else name: spec for name, spec in network.inputs.items()}
        )
        self.outputs = self._for_one_image(
            {beside_geometry(n, network.outputs): network.outputs[n] for n in self.output_names}
        )
        # What it was last fed and gave, for `check` and `run --dump`.
        self.last_run: tuple[Tensors, Tensors] = ({}, {})

    def run(self, jobs: Sequence[Job]) -> None:
        self.last_run = ({}, {})
        if len(jobs) < 2 or not self._has_a_row_for_each_image:
            super().run(jobs)
            return
        by_shape = defaultdict(list)
        for job in jobs:
            by_shape[job.images[0][PIXELS].shape].append(job)
        for group in by_shape.values():
            try:
                outputs = iter(self._call([image for job in group for image in job.images]))
            except FAILURES:  # Taken one by one, only the request at fault fails.
                super().run(group)
            else:
                for job in group:
                    job.images = list(islice(outputs, len(job.images)))

    def run_one(self, job: Job) -> None:
        job.images = self._call(job.images)

    def _call(self, images: list[Tensors]) -> list[Tensors]:
        feeds = batch(images, self.inputs, self._config)
        geometry, feeds[self._image_name] = feeds.pop(GEOMETRY), feeds.pop(PIXELS)
        outputs: Tensors = {}
        self.last_run = (feeds | {GEOMETRY: geometry}, outputs)
        arrays = map(np.asarray, self._session.run(self.output_names, feeds))
        for name, array in zip(self.outputs, arrays, strict=False):  # The last is the geometry.
            outputs[name] = array[..., None] if array.ndim == self._config.batched else array
            if self._config.batched and len(array) != len(feeds[self._image_name]):
                raise ConfigError(
                    f"the output {name!r} has no row for each image: {describe(array)}"
                )
        return unbatch(outputs | {GEOMETRY: geometry}, self._config)

    def _for_one_image(self, specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
        return {
            name: TensorSpec(name, spec.data_type, spec.dims[self._config.batched :] or (1,))
            for name, spec in specs.items()
        } | {GEOMETRY: GEOMETRY_SPEC}


def sibling_classes(post: object) -> tuple[type[PreImageModel], type[InProcessNetwork]]:
    """The classes that do the two steps before a task's."""
    return getattr(post, "preprocessor", PreImageModel), InProcessNetwork


def first_stages(
    pre_class: type[PreImageModel], post_class: type, config: ModelConfig, args: Mapping[str, str]
) -> tuple[Stage, InProcessNetwork]:
    """The pixels and the network."""
    folder = os.path.join(args["model_repository"], args["model_version"])
    network = InProcessNetwork(config, folder, [pre_class, post_class])
    host = Host(config, network.inputs, [InProcessNetwork, post_class])
    return load_within(host, pre_class(), args), network


def _share_of_the_cores(config: ModelConfig) -> int:
    """For one instance. Outside Triton, there is only one."""
    groups = config.raw["instance_group"] if triton.is_real() else ()
    return max(1, usable_cores() // max(1, sum(group["count"] for group in groups)))
