"""`triton-model check`: all that would fail at load or at the first request, without a server."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from triton_python_model._local.fake.monitoring import filtered_log
from triton_python_model._local.repository import folders, rules
from triton_python_model._local.repository.ensembles import (
    ensemble_faults,
    inner_models,
    inner_names,
    steps_of,
)
from triton_python_model._local.repository.folders import ENSEMBLE, ModelFolder
from triton_python_model._local.runtime.local_model import LoadError, LocalModel, location
from triton_python_model._local.runtime.onnx_backend import REFUSED_IN_CONTAINER
from triton_python_model._local.runtime.runner import NOT_IN_PROCESS, Runner
from triton_python_model._local.runtime.stages import stages_of
from triton_python_model._repository.check import findings
from triton_python_model._repository.check.call_graph import CallGraph
from triton_python_model._repository.check.findings import Finding
from triton_python_model._repository.check.probes import probe
from triton_python_model._repository.dockerfile import copied_models, dockerfile_release
from triton_python_model._repository.releases import RUNTIMES, release_remarks
from triton_python_model._repository.versions import names_kept
from triton_python_model._tensors import shapes_agree, triton_type
from triton_python_model.backend.config import GEOMETRY, ModelConfig
from triton_python_model.backend.loading import cache_warnings, trial_inputs
from triton_python_model.errors import ConfigError, InferenceError, MissingExtraError, describe
from triton_python_model.parameters import MISSING_PARAMETER, declarations
from triton_python_model.pipeline import Pipeline
from triton_python_model.preprocess import PreImageModel


def check_repository(
    repository: Path,
    *,
    release: str | None = None,
    only: Collection[str] | None = None,
    photos: Sequence[Path] = (),
) -> list[Finding]:
    """Return every finding once, sorted by model. This runs the models' code.

    Without a `release` of NVIDIA's container, the Dockerfile's is taken.
    With `only`, those models are tried, and no others are loaded than the ones that they need.
    With `photos`, each model that takes one is probed.
    """
    paths = folders.model_paths(repository)
    with Runner(repository) as runner:
        absolute = [runner.path / path.name for path in paths]
        return _Check(runner, release, photos).run(absolute, only)


class _Check:
    def __init__(self, runner: Runner, release: str | None, photos: Sequence[Path]) -> None:
        self._runner, self._release, self._photos = runner, release, photos
        self._findings: list[Finding] = []
        self._folders: dict[str, ModelFolder] = {}
        self._loaded: dict[str, LocalModel] = {}
        self._visited: set[str] = set()

    def run(self, paths: list[Path], only: Collection[str] | None) -> list[Finding]:
        for path in paths:
            self._read(path)
        for path in folders.clutter(self._runner.path):
            advice = "Leave it out when you deploy."
            message = f"Triton takes this folder for a model, and fails. {advice}"
            self._add(path.name, [message], warn=True)
        if copied := copied_models(self._runner.path):
            for name in self._folders.keys() - copied:
                self._add(name, ["the Dockerfile does not copy it into the image."], warn=True)
            for name in copied - {path.name for path in self._runner.path.iterdir()}:
                self._add(name, ["the Dockerfile copies it, but it is not here."], warn=True)
        wanted = [name for name in self._folders if only is None or name in only]
        for name in wanted:
            self._visit(name)
        self._check_release(wanted)
        instances = {name: model.instance for name, model in self._loaded.items()}
        graph = CallGraph({name: self._config_of(name) for name in self._folders}, instances)
        for name in wanted:
            if model := self._loaded.get(name):
                self._findings += findings.loaded_faults(model, self._loaded)
                self._findings += findings.assumption_notes(model) if self._photos else ()
                self._findings += findings.class_name_findings(model, self._runner)
                self._add(name, findings.warm_up_faults(model))
        for name in wanted:
            if faults := list(graph.faults(name)):
                self._add(name, faults)
                del self._loaded[name]  # A request would only fail for the same reason.
        bare = graph.called_with_tensors()
        steps = bare | inner_names(folder.model_config for folder in self._folders.values())
        tried_as_steps = bare | inner_names(model.config for model in self._loaded.values())
        replaced = self._replaced_by(steps)
        if only is None:
            self._findings += [found for path in paths for found in findings.version_findings(path)]
            kept = {name for path in paths for name in names_kept(path)}
            for name in replaced.keys() - tried_as_steps:
                advice = findings.TO_RETIRE if name in kept else "No version uses it, so delete it."
                message = f"it is not in service, so an edit does nothing. Edit {replaced[name]}."
                self._add(name, [f"{message} Triton loads both. {advice}"], warn=True)
        tried_as_steps |= replaced.keys()
        for name, model in self._loaded.items():
            # A network that did not load has its own finding.
            can_run = inner_names([model.config]) <= self._loaded.keys()
            if name in wanted and name not in tried_as_steps and can_run:
                # A step of an ensemble that did not load: guessing at its inputs is only noise.
                tried = self._try(name, model)
                self._findings += [f for f in tried if name not in steps or not f.is_warning]
        return sorted(dict.fromkeys(self._findings), key=lambda finding: finding.model)

    def _replaced_by(self, steps: set[str]) -> dict[str, str]:
        """Map each model that `update` has replaced to the step that took its place."""

        def stem(name: str) -> str:
            return re.sub(r"_v\d+$", "", name)

        stems = {stem(step): step for step in steps}
        return {n: stems[stem(n)] for n in self._folders.keys() - steps if stem(n) in stems}

    def _add(self, model: str, messages: Iterable[str], *, warn: bool = False) -> None:
        self._findings += [Finding(model, message, warn) for message in messages]

    def _config_of(self, name: str) -> ModelConfig:
        """A model's config as the model completed it or, if it did not load, as its file has it."""
        loaded = self._loaded.get(name)
        return loaded.config if loaded else self._folders[name].model_config

    def _read(self, path: Path) -> None:
        self._add(path.name, findings.text_faults(path))
        try:
            folder = self._folders[path.name] = ModelFolder.read(path)
        except ConfigError as error:
            self._add(path.name, [str(error).removeprefix(f"{path.parent}/")])
        else:
            self._add(path.name, rules.folder_faults(folder))
            self._findings += findings.environment_findings(folder)
            self._findings += findings.pointer_warnings(folder)

    def _check_release(self, names: list[str]) -> None:
        release = self._release or dockerfile_release(self._runner.path)
        # A build argument may override the Dockerfile's release.
        is_certain = self._release in RUNTIMES
        if release and (self._release or release in RUNTIMES):
            for name in names:
                self._add(name, release_remarks(self._folders[name], release), warn=not is_certain)
        for name in names if not release or release >= rules.OWN_LABELS_FROM else ():
            self._add(name, rules.stray_label_faults(self._folders[name]), warn=not release)

    def _visit(self, name: str) -> None:
        """Load a model, after its steps and before its callees."""
        if name in self._visited or name not in self._folders:
            return
        self._visited.add(name)
        for step in inner_models(self._folders[name].model_config):
            self._visit(step.model)
        if self._folders[name].kind == ENSEMBLE:
            self._check_ensemble(name)
            return
        self._load(name)
        instance = getattr(self._loaded.get(name), "instance", None)
        for callee in instance.callees() if isinstance(instance, Pipeline) else ():
            self._visit(callee)

    def _load(self, name: str) -> None:
        folder = self._folders[name]
        for version in folder.versions or [None]:  # type: ignore[list-item]
            try:
                with self._collecting_warnings(name):
                    self._loaded[name] = self._runner.model(name, version)
            except LoadError as error:
                self._add_load_error(error)
                # With tensors left open, auto-complete might have fixed what these rules find.
                tensors = folder.config["input"] + folder.config["output"]
                if tensors and all(tensor["dims"] for tensor in tensors):
                    self._add(name, rules.config_faults(folder.config))
            except ConfigError:
                pass  # A step's own config is unreadable or missing, which has been reported.

    def _add_load_error(self, error: LoadError) -> None:
        cause, faults = error.__cause__, error.faults
        if isinstance(cause, ImportError) and self._has_own_environment(error.model):
            faults = [f"{fault}. Its {findings.ENVIRONMENT} may have that." for fault in faults]
        elif isinstance(cause, MissingExtraError):
            raise cause from None
        elif not isinstance(cause, NotImplementedError):
            self._add(error.model, faults)
            return
        self._add(error.model, [f"not checked further: {fault}" for fault in faults], warn=True)

    def _has_own_environment(self, name: str) -> bool:
        return name in self._folders and bool(findings.own_environment(self._folders[name]))

    def _check_ensemble(self, name: str) -> None:
        config = self._folders[name].model_config
        steps = [step.model for step in steps_of(config)]
        known = sorted(path.name for path in folders.model_paths(self._runner.path))
        missing = [step for step in steps if step not in known]
        self._add(name, [f"there is no model {step!r}. Use one of {known}." for step in missing])
        readable = [step for step in steps if step in self._folders]
        described = [s for s in readable if s in self._loaded or self._folders[s].config["input"]]
        configs = {step: self._config_of(step) for step in described}
        self._add(name, ensemble_faults(config, configs))
        self._load(name)
        if name in self._loaded:
            tunable = [
                key
                for instance in self._instances(self._loaded[name])
                for key, declared in declarations(type(instance)).items()
                if declared.per_request
            ]
            self._add(name, cache_warnings(config, tunable), warn=True)

    def _instances(self, model: LocalModel) -> Iterator[object]:
        """The `TritonPythonModel` objects that a request to this model reaches."""
        yield from stages_of(model)
        for step in steps_of(model.config):
            yield from self._instances(self._runner.model(step.model, step.version))

    def _try(self, name: str, model: LocalModel) -> Iterator[Finding]:
        config = model.config
        # If an input's channels could be on either axis, a test image may have them wrong.
        is_plain = [spec.dims[-3:] != (-1, -1, -1) for spec in config.inputs.values()] == [True]
        takes_a_photo = is_plain and any(
            isinstance(instance, PreImageModel | Pipeline) for instance in self._instances(model)
        )
        try:
            with self._collecting_warnings(name):
                outputs = model.infer(trial_inputs(config))
        except InferenceError as error:
            is_internal, cause = error.code == "INTERNAL", error.__cause__
            unknown = (
                not (takes_a_photo or (is_internal and _leaves_nothing_to_guess(config)))
                or MISSING_PARAMETER in str(error)
                or isinstance(cause, NotImplementedError)
                or NOT_IN_PROCESS in str(error)  # A pipeline's callee, on another backend.
                or self._lacks_only_an_import(error)
            )
            where = location(cause, self._runner.path) if cause else ""
            kind = "with made-up inputs fails" if unknown else "would fail"
            yield Finding(name, f"a first request {kind}: {where}{error}", unknown)
            return
        for output, spec in config.outputs.items():
            array = outputs.get(output)
            if (
                array is None
                or triton_type(array.dtype) != spec.data_type
                or not shapes_agree(array.shape, config.full(spec.dims))
            ):
                message = f"the output {spec} came back as {describe(array)}. Triton sends it on."
                yield Finding(name, message, is_warning=True)
        if takes_a_photo and self._photos:
            with self._collecting_warnings(name):
                yield from probe(self._runner.reached_from(model), self._photos)

    def _lacks_only_an_import(self, error: InferenceError) -> bool:
        """Whether a request failed on a module that some model's own environment may have."""
        is_import = "ModuleNotFoundError" in str(error) or "ImportError" in str(error)
        return is_import and any(map(self._has_own_environment, self._folders))

    def _collecting_warnings(self, name: str) -> AbstractContextManager[None]:
        """Turn what a model logs as a warning into findings."""

        def collect(record: logging.LogRecord) -> bool:
            if record.levelno == logging.WARNING:
                message = record.getMessage()
                self._add(name, [message], warn=not message.startswith(REFUSED_IN_CONTAINER))
            return False

        return filtered_log(collect)


def _leaves_nothing_to_guess(config: ModelConfig) -> bool:
    """Whether the config says all about the inputs, so that zeros are a fair request."""
    return all(
        -1 not in spec.dims and spec.data_type != "TYPE_STRING" and name != GEOMETRY
        for name, spec in config.inputs.items()
    )
