"""How a served model tells its task, its class names and its parameters.

The question is a request with any image and the parameter `describe_model`, so it needs no place
in a config. A model answers it in `task_output`. One that is not asked for that output answers
only if the parameter's value is its name, and otherwise does its usual work for the next step.

Beside the declared `parameters`, `reads` has the other names that its code may read. One that ends
in `ANY_NAME` stands for all that begin so.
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
UNKNOWN: Json = {"reads": [ANY_NAME]}  # A model that tells nothing may read any parameter.


def outputs_to_answer_in(job: Job, model_name: str) -> list[str]:
    """The outputs that are to hold the model's description, if the question is for this model."""
    if JSON_OUTPUT in job.wanted:
        return [JSON_OUTPUT]
    # Triton checks an output's type only where it feeds another step, so text can go in any.
    return list(job.wanted) if job.sent[DESCRIBE] == model_name else []


def of_task(result: type[Result], labels: Labels) -> Json:
    names = [labels.name(index) for index in range(len(labels))]
    return {"task": result.task, "labels": names, "schema": entry_schema(result)}


def description_in(outputs: Tensors) -> Json:
    """From a model's answer to the question. One that is not of this library may name a task."""
    texts = [array for array in outputs.values() if array.dtype == object]
    for text in [outputs[JSON_OUTPUT]] if JSON_OUTPUT in outputs else texts:
        with suppress(ValueError, TypeError):
            return joined([UNKNOWN | orjson.loads(text.item())])
    return joined([UNKNOWN])


def joined(parts: Iterable[Json]) -> Json:
    """One description of several stages or steps. It has the parameters of them all."""
    whole: Json = {"task": None, "labels": [], "schema": None, "error": None}
    parameters, reads = dict[str, Json](), set[str]()
    for part in parts:
        parameters |= part.get("parameters", {})
        reads |= set(part.get("reads", ()))
        whole |= {key: part[key] for key in whole if part.get(key)}
    return whole | {"parameters": parameters, "reads": sorted(reads)}
