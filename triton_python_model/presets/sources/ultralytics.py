"""The metadata of an ultralytics export. Older files, and YOLOv5's, have only some of its keys."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from triton_python_model._tools.label_files.documents import class_names_in
from triton_python_model.errors import ConfigError
from triton_python_model.presets.preprocessing import YoloPreprocess
from triton_python_model.presets.recognition import (
    ASSUMED,
    Network,
    Settings,
    preprocessing_from,
    settings_from,
)

_TASKS = ("detect", "segment", "pose", "obb", "classify", "semantic")
_CONFIG_PARAMETER = "metadata"  # Where a Triton config keeps all the keys, for its client.


def value(network: Network, key: str) -> Any:
    """A key's value, or None. In an ONNX file each is text, mostly of a Python literal."""
    return _literal(_keys(network).get(key))


def task(network: Network) -> str | None:
    found = value(network, "task")
    return str(found) if found in _TASKS else None


def is_rt_detr(network: Network) -> bool:
    # Without `head`, only the description, which has the name of the model's file, tells.
    name = str(value(network, "head") or value(network, "description"))
    return "rtdetr" in name.lower().replace("-", "")


def is_end_to_end(network: Network) -> bool:
    """Whether the graph gives finished objects: by an NMS-free head, or by its own NMS."""
    return value(network, "end2end") is True or _has_own_nms(network)


def largest_batch(network: Network) -> int | None:
    """Its own NMS runs for only as many images as it was exported with, even on a free axis."""
    batch = value(network, "batch")
    return (batch if isinstance(batch, int) else 1) if _has_own_nms(network) else None


def class_count(network: Network) -> int | None:
    names = value(network, "names")
    is_indexed = isinstance(names, dict) and {str(key) for key in names} == set(
        map(str, range(len(names)))
    )
    # One semantic class is served as two: itself, and the background.
    return len(names) if is_indexed and (task(network), len(names)) != ("semantic", 1) else None


def size(network: Network) -> Settings:
    sides = value(network, "imgsz")
    is_pair = isinstance(sides, list | tuple) and [type(side) for side in sides] == [int, int]
    return settings_from("the metadata", size=sides) if is_pair else {}


def preprocessing(network: Network) -> Settings:
    source = "ultralytics" if task(network) or value(network, "stride") else ASSUMED
    if task(network) == "classify":
        is_oblong = len(set(value(network, "imgsz") or ())) > 1
        settings = preprocessing_from(source, resize="stretch" if is_oblong else "center_crop")
    elif is_rt_detr(network):
        settings = preprocessing_from(source, resize="stretch", antialias=False)
    else:
        settings = preprocessing_from(source, YoloPreprocess)
    usual_size = 224 if task(network) == "classify" else 640
    return settings | (size(network) or settings_from(ASSUMED, size=usual_size))


def class_names(network: Network) -> list[str]:
    names = _keys(network).get("names")
    if not isinstance(_literal(names), dict | list | tuple) or not _literal(names):
        return []  # Another tool's key of the same name.
    try:
        return class_names_in(names, "the metadata's names")
    except ConfigError as error:
        raise ConfigError(f"{error} Pass that file as --labels.") from error


def client_parameters(network: Network, task_name: str, names: Sequence[str]) -> dict[str, str]:
    """What `YOLO("http://host/infer")` reads from the network's config."""
    known = ("stride", "batch", "channels", "imgsz", "head", "end2end", "kpt_shape", "args")
    keys = {key: value(network, key) for key in known if value(network, key) is not None}
    if names:
        keys["names"] = {index: name or str(index) for index, name in enumerate(names)}
    return {_CONFIG_PARAMETER: ascii({"task": task_name, **keys})}


def _has_own_nms(network: Network) -> bool:
    options = value(network, "args")
    return isinstance(options, dict) and options.get("nms") is True


def _keys(network: Network) -> dict[str, Any]:
    gathered = _literal(network.metadata.get(_CONFIG_PARAMETER))
    return gathered if isinstance(gathered, dict) else dict(network.metadata)


def _literal(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
