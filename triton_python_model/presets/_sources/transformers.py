"""The `config.json` and `preprocessor_config.json` of Hugging Face's transformers."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from triton_python_model.errors import ConfigError
from triton_python_model.presets._sources.names import class_names_in
from triton_python_model.presets.kit.preset import ASSUMED, Network, Settings, preprocessing_from
from triton_python_model.presets.preprocessing import IMAGENET_MEAN, IMAGENET_STD

MODEL_FILE = "config.json"
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")

_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # By Pillow's numbers.
_CONVNEXT_STRETCHES_FROM = 384
_ADVICE = (
    "Pass --set resize=MODE and any other setting that differs, or show its recipe with "
    "--from-command, --example or --preprocess FILE:FUNCTION."
)
_MAY_CHANGE_PIXELS = re.compile("^do_|pad|divis|multiple|aspect|flip|crop|resiz|scale|_top")
_UNDERSTOOD = re.compile(
    "do_(resize|center_crop|rescale|normalize|pad|convert_rgb|convert_annotations|reduce_labels)"
    "|crop_(size|pct)|pad_size|rescale_factor"
)

# A processor's file lists only some of its keys. These are the defaults of the rest.
_USUAL = {"size": 224, "crop_size": 224, "resample": 3, "image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"resample": 2, "image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
# `by_edge` is ours: a size that is one number is then the shortest edge, and not both sides.
_CROPPED = {"by_edge": True, "do_center_crop": True}
_CLIP = _CROPPED | {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_DETR = _IMAGENET | {"by_edge": True, "size": 800, "max_size": 1333}
_PROCESSORS: dict[str, Mapping[str, Any]] = {
    "ViT": {"resample": 2},
    "DeiT": {"size": 256, "do_center_crop": True},
    "Beit": {},
    "Siglip": {},
    "ConvNext": {"by_edge": True, "size": 384, "crop_pct": 0.875},
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "MobileNetV1": _CROPPED | {"size": 256, "resample": 2},
    "MobileNetV2": _CROPPED | {"size": 256, "resample": 2},
    "Segformer": _IMAGENET | {"size": 512},
    "Detr": _DETR,
    "ConditionalDetr": _DETR,
    "DeformableDetr": _DETR,
    "RTDetr": _IMAGENET | {"size": {"height": 640, "width": 640}, "do_normalize": False},
}
# Old files do not name their processor. It then has the model type's name, or one of these.
_PROCESSOR_OF_TYPE = {"resnet": "ConvNext", "swin": "ViT", "dinov2": "Bit", "rt_detr": "RTDetr"}


def class_names(network: Network) -> list[str]:
    by_index = network.side_file(MODEL_FILE).get("id2label")
    return class_names_in(by_index or None, f"{MODEL_FILE}, `id2label`")


def preprocessing(network: Network) -> Settings | None:
    source, nested = PROCESSOR_FILES
    stated = network.side_file(source)
    if not stated:
        source, stated = nested, network.side_file(nested).get("image_processor") or {}
    if not stated:
        if network.architecture and not network.chosen.keys() & {"resize", "size", "mean", "std"}:
            raise ConfigError(
                f"{MODEL_FILE} is a transformers model's, but its {PROCESSOR_FILES[0]} is missing. "
                "Put that beside it, or pass --set for resize, size, mean and std."
            )
        return None
    name = _processor_name(network, stated)
    if name not in _PROCESSORS and "resize" not in network.chosen:
        raise ConfigError(
            f"{source} is for the processor {name!r}, which is not supported. {_ADVICE}"
        )
    for key in filter(_MAY_CHANGE_PIXELS.search, stated):
        if stated[key] and not _UNDERSTOOD.fullmatch(key) and "resize" not in network.chosen:
            raise ConfigError(
                f"{source} has {key}, whose effect on the pixels is unknown. {_ADVICE}"
            )
    keys = {**_USUAL, **_PROCESSORS.get(name, {})}
    keys |= {key: value for key, value in stated.items() if value is not None}
    try:
        interpolation = _FILTERS.get(keys["resample"])
        values = _normalising(keys)
        if keys.get("do_pad", True) and keys.get("pad_size") and "resize" not in network.chosen:
            values |= _padding(keys, values)
        else:
            values |= _resizing(keys, is_convnext=name == "ConvNext")
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise ConfigError(f"cannot convert {source} to settings: {error!r}. {_ADVICE}") from error
    if interpolation is None and "interpolation" not in network.chosen:
        raise ConfigError(
            f"{source} resizes with Pillow's filter {keys['resample']}, which no setting matches. "
            "Pass --set interpolation=bicubic to accept slightly different pixels."
        )
    if values["resize"] != "none":
        values["interpolation"] = interpolation
    return preprocessing_from(source if name in _PROCESSORS else ASSUMED, **values)


def _processor_name(network: Network, keys: Mapping[str, Any]) -> str:
    if named := keys.get("image_processor_type") or keys.get("feature_extractor_type"):
        return re.sub("(ImageProcessor|FeatureExtractor).*", "", str(named))
    model_type = str(network.side_file(MODEL_FILE).get("model_type"))
    alike = [name for name in _PROCESSORS if name.lower() == model_type.replace("_", "")]
    return alike[0] if alike else _PROCESSOR_OF_TYPE.get(model_type, model_type)


def _resizing(keys: Mapping[str, Any], *, is_convnext: bool) -> dict[str, Any]:
    size = keys["size"]
    if isinstance(size, int) and keys.get("by_edge"):
        size = {"shortest_edge": size, "longest_edge": keys.get("max_size")}
    edge = size.get("shortest_edge") if isinstance(size, dict) else None
    crop = _sides(keys["crop_size"]) if keys.get("do_center_crop") else None

    if not keys.get("do_resize", True):
        if crop:
            raise ValueError("it crops without resizing")
        return {"resize": "none"}
    if is_convnext and edge is not None:
        if edge >= _CONVNEXT_STRETCHES_FROM:
            return {"resize": "stretch", "size": _sides(edge)}
        return _cropping("center_crop", (edge, edge), int(edge / keys["crop_pct"]))
    if crop:
        resized = _sides(edge or size)
        if resized[0] * crop[1] != resized[1] * crop[0]:
            raise ValueError("its size and its crop_size have different proportions")
        return _cropping("center_crop" if edge else "stretch_crop", crop, resized[0])
    if edge:
        return {"resize": "shortest_edge", "size": int(edge), "max_size": size.get("longest_edge")}
    return {"resize": "stretch", "size": _sides(size)}


def _padding(keys: Mapping[str, Any], normalising: Mapping[str, Any]) -> dict[str, Any]:
    """The settings for a processor that pads right and below with 0, after normalising."""
    size, sides = keys["size"], _sides(keys["pad_size"])
    stated = {key: side for key, side in size.items() if side} if isinstance(size, dict) else {}
    by_edges = dict.fromkeys(("shortest_edge", "longest_edge"), sides[0])
    by_sides = dict(zip(("max_height", "max_width"), sides, strict=True))
    if stated == dict(zip(("height", "width"), sides, strict=True)):
        return _resizing(keys, is_convnext=False)
    fills_one_side = stated == by_sides or (stated == by_edges and sides[0] == sides[1])
    if not fills_one_side or not keys.get("do_resize", True) or keys.get("do_center_crop"):
        raise ValueError("no setting matches its pad_size with this size")
    levels = np.rint(np.multiply(normalising.get("mean", 0), normalising["divide_by"]))
    return {
        "resize": "letterbox",
        "size": sides,
        "pad_position": "top_left",
        "pad_value": levels.tolist(),
        "round_down": stated == by_sides,
    }


def _cropping(mode: str, crop: tuple[int, int], resized_height: int) -> dict[str, Any]:
    # Cut off, not rounded, so that crop / fraction is never just short of the resized height.
    fraction = math.floor(crop[0] / resized_height * 10_000) / 10_000
    if int(crop[0] / fraction) < resized_height:
        fraction = round(fraction - 0.0001, 4)
    return {"resize": mode, "size": crop, "crop_fraction": fraction, "round_down": True}


def _normalising(keys: Mapping[str, Any]) -> dict[str, Any]:
    factor = keys.get("rescale_factor", 1 / 255) if keys.get("do_rescale", True) else 1
    values: dict[str, Any] = {"divide_by": round(1 / factor, 6)}
    if keys.get("do_normalize", True):
        values |= {"mean": keys["image_mean"], "std": keys["image_std"]}
    return values


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        size = size["height"], size["width"]
    height, width = size if isinstance(size, list | tuple) else (size, size)
    return int(height), int(width)
