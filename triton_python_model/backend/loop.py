"""The loop that takes each request through a model's stages."""

from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any

from triton_python_model._tensors import object_array
from triton_python_model.backend import triton
from triton_python_model.backend.config import ModelConfig
from triton_python_model.backend.describing import DESCRIBE, joined, outputs_to_answer_in
from triton_python_model.backend.job import FAILURES, Job, Tensors, drop_locals, unbatch
from triton_python_model.backend.metrics import Metrics
from triton_python_model.backend.unread import UsersCode
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import Json, dumps
from triton_python_model.parameters import ParameterResolver


class Stage:
    """One piece of a model's work. It takes `job.images` from the stage before, and replaces them.

    The last stage sets `job.outputs`.
    """

    step: str  # The ensemble's model that would do this work: "pre", "network" or "post".
    parameters: ParameterResolver | None = None  # One stage of each step has that step's.

    def run(self, jobs: Sequence[Job]) -> None:
        """Process the requests one by one. A stage that can batch them overrides this."""
        for job in jobs:
            try:
                self.run_one(job)
            except FAILURES as error:
                drop_locals(error)
                job.error = error

    def run_one(self, job: Job) -> None:
        raise NotImplementedError

    def describe(self, trial: Job) -> Json:
        """Return this stage's part of the model's description, given a finished test request."""
        return {}

    def close(self) -> None:
        """Free the stage's resources at unload."""


class Loop:
    """A loaded model: its config, and its stages in their order."""

    def __init__(self, config: ModelConfig, stages: Sequence[Stage], folder: str) -> None:
        self.config, self.stages = config, stages
        self.parameters = {stage.step: stage.parameters for stage in stages if stage.parameters}
        self.users_code = UsersCode((own.owner for own in self.parameters.values()), folder)
        self.metrics: Metrics | None = None
        self._required = {spec.name for spec in config.inputs.values() if not spec.optional}

    def execute(self, requests: Iterable[Any]) -> list[Any]:
        """Return a response for each request. A failed one skips later stages, and affects no
        other.
        """
        jobs = [Job(request) for request in requests]
        seconds, start = dict.fromkeys(self.parameters, 0.0), perf_counter()

        for job in jobs:
            try:
                self._admit(job)
                if DESCRIBE in job.sent and (names := outputs_to_answer_in(job, self.config.name)):
                    job.outputs = self._description(job, names)
            except FAILURES as error:
                job.error = error

        # Pre-processing, the network and post-processing, as far as this model has them.
        for stage in self.stages:
            stage.run([job for job in jobs if job.error is None and job.outputs is None])
            end = perf_counter()
            seconds[stage.step] += end - start
            start = end

        responses = []
        for job in jobs:
            try:
                if job.error:
                    raise job.error
                responses.append(triton.response(job.outputs or {}))
            except FAILURES as error:
                # Its traceback holds the job, so keeping it would keep both until a collection.
                job.error, job.code = None, triton.error_code(error)
                responses.append(triton.error_response(error, self.config.name, job.request))

        if self.metrics and (counted := [job for job in jobs if DESCRIBE not in job.sent]):
            self.metrics.count(counted, seconds)
        return responses

    def trial(self, job: Job) -> Job:
        """Run a test request through the stages, with no response, log entry or metrics."""
        self._admit(job)
        for stage in self.stages:
            stage.run([job] if job.error is None and job.outputs is None else [])
        return job

    def close(self) -> None:
        if self.metrics:
            self.metrics.send()
        for stage in self.stages:
            stage.close()

    def _admit(self, job: Job) -> None:
        """Read a request into its job. Raises InvalidInputError for a bad value or input."""
        request = job.request
        job.sent = triton.request_parameters(request)
        job.values = {step: own.resolve(job.sent) for step, own in self.parameters.items()}
        job.id, job.wanted = request.request_id(), request.requested_output_names()
        arrays = triton.input_arrays(request)
        # Triton only counts a request's inputs, so an optional one can hide a missing one.
        if missing := self._required - arrays.keys():
            raise InvalidInputError(f"the request lacks the inputs {sorted(missing)}")
        job.images = unbatch(arrays, self.config)

    def _description(self, job: Job, names: Sequence[str]) -> Tensors:
        """Describe the model's parameters, task and labels, and any error on this request."""
        trial = self.trial(Job(job.request))
        parameters = {
            setting.name: setting.schema(own.defaults[setting.name])
            for own in self.parameters.values()
            for setting in own.tunable.values()
        }
        names_taken = {"parameters": parameters, "reads": self.users_code.request_names()}
        parts: list[Json] = [names_taken, *(stage.describe(trial) for stage in self.stages)]
        # INVALID_ARG does not mean a broken model: a hook may reject the test image.
        if trial.error and triton.error_code(trial.error) != "INVALID_ARG":
            parts.append({"error": triton.summary(trial.error)})
        texts = [dumps(joined(parts))] * len(job.images)
        return {name: object_array(texts, self.config.text_shape(name)) for name in names}
