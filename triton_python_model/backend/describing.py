"""How a served model tells its task, its class names and its parameters.

The question is a request with any image and the parameter `describe_model`. It goes the way of
any other, so it needs no place in a config, and its answer shows that every step is alive. The step
that gives `task_output` answers there. Another has no output for text, so it answers with an error,
and the caller asks again with the names that it has heard.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import orjson

from triton_python_model.errors import InferenceError, InvalidInputError
from triton_python_model.formats.base import Json, Result, dumps
from triton_python_model.formats.document import entry_schema
from triton_python_model.labels import Labels

DESCRIBE = "describe_model"
_PARAMETERS_IN_ONE_ERROR = 6  # A long message would be cut.
_IN_AN_ERROR = re.compile(r"described as (\{.*\})$")


def of_task(result: type[Result], labels: Labels) -> Json:
    names = [labels.name(index) for index in range(len(labels))]
    return {"task": result.task, "labels": names, "schema": entry_schema(result)}


def tell_by_error(description: Json, heard: object) -> None:
    """It returns only if the caller knows all that this step has to say."""
    known = str(heard).split(",")
    news = [item for item in description["parameters"].items() if item[0] not in known]
    if news:
        told = {
            "task": description.get("task"),
            "parameters": dict(news[:_PARAMETERS_IN_ONE_ERROR]),
        }
        raise InvalidInputError(f"described as {dumps(told).decode()}")


def ask(send: Callable[[Mapping[str, str]], bytes | None]) -> Json:
    """`send` makes a request with these parameters, and gives its `task_output` if it has one.

    A model that is not of this library ignores the question. Its answer may still name a task.
    """
    task, parameters = None, dict[str, Any]()
    while True:
        try:
            last = orjson.loads(send({DESCRIBE: ",".join(parameters)}) or b"{}")
            break
        except InferenceError as error:
            if not (found := _IN_AN_ERROR.search(str(error))):
                raise
            told = orjson.loads(found[1])
            if told["parameters"].keys() <= parameters.keys():
                raise
            task = told["task"] or task
            parameters |= told["parameters"]
    return {
        "task": last.get("task", task),
        "labels": last.get("labels", []),
        "parameters": parameters | last.get("parameters", {}),
        "schema": last.get("schema"),
        "hook_fails": last.get("hook_fails", False),
    }
