"""Writing the models that serve one network."""

import shutil
from pathlib import Path

import numpy as np

from triton_python_model._local.repository.folders import CONFIG_FILE
from triton_python_model._tools.examples import STEM
from triton_python_model._tools.new import scaffold, templates
from triton_python_model._tools.new.choosing import SET_ADVICE
from triton_python_model._tools.new.draft import Draft, drafting
from triton_python_model._tools.new.onnx_network import OnnxNetwork
from triton_python_model._tools.new.plan import Plan
from triton_python_model._tools.new.settings import split_by_class
from triton_python_model._tools.new.trial import implausible_boxes
from triton_python_model._tools.stubs import UNFILLED
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.preprocess import PreImageModel
from triton_python_model.task.in_process import InProcessNetwork


def add_network(directory: Path, plan: Plan, release: str | None) -> None:
    models, extra = list(dict.fromkeys(plan.names)), "cpu" if plan.instances else ""
    with drafting(directory, models, release, extra) as draft:
        draft.write(_files(plan))
        if plan.instances and isinstance(plan.source, OnnxNetwork):
            plan.source.copy_to(draft.path / plan.names.network / "1")
        else:
            plan.source.write(draft.path / plan.names.network, plan.reading, plan.batching)
        write_examples(draft.path / plan.names.pre, plan)
        if faults := _faults(draft, plan):
            headline = f"{plan.source.path} does not fit {plan.post.__name__}:"
            way_out = [plan.way_out] if plan.preset else []
            raise ConfigError("\n".join([headline, *faults, plan.doubt or SET_ADVICE, *way_out]))


def write_examples(folder: Path, plan: Plan) -> None:
    for number, example in enumerate(plan.examples, 1):
        file = folder / f"{STEM}{number}.npy"
        is_chw = plan.source.signature.is_channels_first
        np.save(file, example.planes if is_chw else example.planes.transpose(1, 2, 0))
        shutil.copyfile(example.photo_file, file.with_suffix(example.photo_file.suffix))


def label_lines(plan: Plan) -> str:
    """A blank last line would not be read, so a class without a name gets its index."""
    return "".join(f"{name or index}\n" for index, name in enumerate(plan.reading.classes.names))


def _files(plan: Plan) -> dict[str, str]:
    """The text of every file but the network's own."""
    signature, reading, batching = plan.source.signature, plan.reading, plan.batching
    pre, _, post, ensemble = plan.names
    tensors = scaffold.post_inputs(signature, reading, batching)
    if plan.preset:
        code = templates.subclass(plan.post)
    else:
        code = templates.model_with_hook(plan.post, plan.result, tensors)
    files = {f"{post}/{name}": text for name, text in plan.plugin.files.items()}
    files[f"{post}/1/model.py"] = code
    if plan.instances:
        split_by_class(plan.settings, PreImageModel, InProcessNetwork, plan.post)  # Finds typos.
        config = scaffold.one_model_config(batching, plan.settings, plan.instances)
    else:
        for_pre, for_post = split_by_class(plan.settings, PreImageModel, plan.post)
        config = scaffold.ensemble_config(plan.names, signature, reading, batching)
        files |= {
            f"{pre}/{CONFIG_FILE}": scaffold.pre_config(signature, batching, for_pre),
            f"{pre}/1/model.py": templates.subclass(PreImageModel),
            f"{post}/{CONFIG_FILE}": scaffold.post_config(tensors, batching, for_post),
            f"{ensemble}/1/.gitkeep": "",
        }
    files[f"{ensemble}/{CONFIG_FILE}"] = config
    if plan.source.was_tried:  # Otherwise the test could not run it either.
        files |= templates.tests(ensemble, plan.result.task)
    if reading.classes.names:
        files[f"{post}/labels.txt"] = label_lines(plan)
    return files


def _faults(draft: Draft, plan: Plan) -> list[str]:
    errors = draft.errors()
    if not plan.source.was_tried:
        return [str(e) for e in errors if e.model in (plan.names.pre, plan.names.post)]
    if errors or plan.preset is None:
        return [str(e) for e in errors if plan.preset or UNFILLED not in e.message]
    try:
        fault = implausible_boxes(draft.path / plan.names.ensemble, plan.input_size)
    except InferenceError as error:
        return [f"a request with a photo fails: {error}"]
    return [f"in a photo, {fault}. That is not how its outputs are to be read."] if fault else []
