"""The metadata of an ultralytics export. Older files, and YOLOv5's, have only some of its keys."""

import re
from collections.abc import Sequence

from triton_python_model.errors import ConfigError
from triton_python_model.presets._sources.names import class_names_in
from triton_python_model.presets.kit import preset
from triton_python_model.presets.kit.preset import ASSUMED, Network, Settings, preprocessing_from
from triton_python_model.presets.preprocessing import YoloPreprocess

_SOURCE = "ultralytics' recipe"


def class_count(network: Network) -> int | None:
    names = network.stated("names")
    if not isinstance(names, dict) or set(map(str, names)) != set(map(str, range(len(names)))):
        return None
    # One semantic class is served as two: itself, and the background.
    return None if network.task == "semantic" and len(names) == 1 else len(names)


def size(network: Network) -> Settings:
    sides = network.stated("imgsz")
    is_pair = isinstance(sides, list | tuple) and [type(side) for side in sides] == [int, int]
    return preset.settings_from("the metadata", size=sides) if is_pair else {}


def preprocessing(network: Network) -> Settings:
    """Return the settings. ultralytics has one recipe for each task, but the size may vary."""
    if network.task == "classify":
        is_oblong = len(set(network.stated("imgsz") or ())) > 1
        settings = preprocessing_from(_SOURCE, resize="stretch" if is_oblong else "center_crop")
    elif re.search("(?i)rt-?detr", str(network.stated("head") or network.stated("description"))):
        settings = preprocessing_from(_SOURCE, resize="stretch", antialias=False)
    else:
        settings = preprocessing_from(_SOURCE, YoloPreprocess)
    usual_size = 224 if network.task == "classify" else 640
    return settings | (size(network) or preset.settings_from(ASSUMED, size=usual_size))


def class_names(network: Network) -> list[str]:
    parsed = network.stated("names")
    if not isinstance(parsed, dict | list | tuple) or not parsed:
        return []  # Another tool's key of the same name.
    names = network.metadata.get("names", parsed)  # Only its text shows a key that is there twice.
    try:
        return class_names_in(names, "the metadata's names")
    except ConfigError as error:
        raise ConfigError(f"{error} Pass that file as --labels.") from error


def client_parameters(network: Network, task: str, names: Sequence[str]) -> dict[str, str]:
    """Return the `network_parameters` that let ultralytics' `YOLO(url)` call the served network."""
    known = ("stride", "batch", "channels", "imgsz", "head", "end2end", "kpt_shape", "args")
    keys = {key: network.stated(key) for key in known if network.stated(key) is not None}
    if names:
        keys["names"] = {index: name or str(index) for index, name in enumerate(names)}
    return {preset.ALL_METADATA: ascii({"task": task, **keys})}
