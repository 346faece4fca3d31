"""Short ways to write the models that tests need."""

import io
import subprocess
import sys
import textwrap

import numpy as np
from PIL import Image

from triton_python_model._local.repository.ensembles import Step
from triton_python_model._repository import pbtxt
from triton_python_model._repository.new.choosing import named
from triton_python_model._tensors import triton_type
from triton_python_model.backend.config import TensorSpec
from triton_python_model.formats import parse_document
from triton_python_model.formats.base import TASK_PLUGINS
from triton_python_model.testing import load_model

JSON = {"task_output": ("STRING", [1])}
IMAGE = {"image": ("STRING", [1])}
GEOMETRY = {"geometry": ("FP32", [8])}


def config(inputs, outputs=JSON, *, batch=8, more="", first='backend: "python"', **parameters):
    """pbtxt from {name: (type, dims)}."""
    sides = (
        [TensorSpec(name, f"TYPE_{kind}", tuple(dims)) for name, (kind, dims) in side.items()]
        for side in (inputs, outputs)
    )
    values = {key: str(value) for key, value in parameters.items()}
    return pbtxt.model_config(first, batch, *sides, pbtxt.parameters(values), more)


def ensemble(inputs, outputs, *steps, batch=8):
    """Each step is (model, input_map, output_map)."""
    more = pbtxt.scheduling(Step(name, None, *maps) for name, *maps in steps)
    return config(inputs, outputs, batch=batch, more=more, first='platform: "ensemble"')


def waits_for(rows):
    """Dynamic batching that holds requests until this many rows have come."""
    patience = "max_queue_delay_microseconds: 10000000"
    return f"dynamic_batching {{ preferred_batch_size: {rows} {patience} }}"


def write_model(folder, pbtxt_text, source=None, **files):
    (folder / "1").mkdir(parents=True)
    if pbtxt_text is not None:
        (folder / "config.pbtxt").write_text(pbtxt_text, encoding="utf-8")
    if source is not None:
        (folder / "1" / "model.py").write_text(textwrap.dedent(source), encoding="utf-8")
    for name, lines in files.items():
        (folder / f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
    return folder


def task_class(task):
    return named(TASK_PLUGINS, task).offered[1]


def returning(base, result, **attributes):
    """A subclass whose hook gives `result`, or calls it with the inputs and the context."""

    def hook(self, inputs, context):
        return result(inputs, context) if callable(result) else result

    return type("Model", (base,), {"post_process_per_image": hook, **attributes})


def specs_of(tensors, batch=8):
    return {
        name: (triton_type(array.dtype).removeprefix("TYPE_"), array.shape[batch > 0 :])
        for name, array in tensors.items()
    }


def run_preset(preset, tensors, *, parameters=None, batch=8, **settings):
    """The one result for a batch of one, with a config made to fit."""
    with load_model(preset, config(specs_of(tensors, batch), batch=batch, **settings)) as model:
        (result,) = parse_document(model.predict(tensors, parameters=parameters))
    return result


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


COMMAND = [sys.executable, "-m", "triton_python_model"]


def command(*arguments, **options):
    """Run `triton-model` as a user does."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )
