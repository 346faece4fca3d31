"""How a served model reports its task, its class names and its parameters.

A client asks with any image and the request parameter `describe_model`, so no config has to declare
anything. The model sends its description in `task_output`. If that output is not requested, it does
so only when the parameter's value is its own name, and otherwise does its usual work for the
ensemble's next step.

Beside the declared `parameters`, `reads` lists other names that the model's code may read. A name
that ends in `ANY_NAME` is a prefix.
"""

from collections.abc import Iterable
from contextlib import suppress

import orjson

from triton_python_model.backend.job import Job, Tensors
from triton_python_model.backend.unread import ANY_NAME
from triton_python_model.formats.base import Json, Result
from triton_python_model.formats.document import JSON_OUTPUT, entry_schema
from triton_python_model.labels import Labels

DESCRIBE = "describe_model"
UNKNOWN: Json = {"reads": [ANY_NAME]}  # A model with no description may read any parameter.


def outputs_to_answer_in(job: Job, model_name: str) -> list[str]:
    """Return the outputs to send the description in, or none if another model is being asked."""
    if JSON_OUTPUT in job.wanted:
        return [JSON_OUTPUT]
    # Triton checks an output's type only where it feeds another step, so text can go in any.
    return list(job.wanted) if job.sent[DESCRIBE] == model_name else []


def of_task(result: type[Result], labels: Labels) -> Json:
    names = [labels.name(index) for index in range(len(labels))]
    return {"task": result.task, "labels": names, "schema": entry_schema(result)}


def description_in(outputs: Tensors) -> Json:
    """Read the description in a response. A model from another library may name only its task."""
    texts = [array for array in outputs.values() if array.dtype == object]
    for text in [outputs[JSON_OUTPUT]] if JSON_OUTPUT in outputs else texts:
        with suppress(ValueError, TypeError):
            return joined([UNKNOWN | orjson.loads(text.item())])
    return joined([UNKNOWN])


def joined(parts: Iterable[Json]) -> Json:
    """Merge the descriptions of several stages or steps, keeping the parameters of all."""
    whole: Json = {"task": None, "labels": [], "schema": None, "error": None}
    parameters, reads = dict[str, Json](), set[str]()
    for part in parts:
        parameters |= part.get("parameters", {})
        reads |= set(part.get("reads", ()))
        whole |= {key: part[key] for key in whole if part.get(key)}
    return whole | {"parameters": parameters, "reads": sorted(reads)}
