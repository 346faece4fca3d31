"""timm's `config.json`."""

from triton_python_model.errors import ConfigError
from triton_python_model.presets._sources.names import class_names_in
from triton_python_model.presets.kit.preset import Network, Settings, preprocessing_from

FILE = "config.json"
_CROP_MODES = {"center": "center_crop", "squash": "stretch_crop"}


def preprocessing(network: Network) -> Settings | None:
    keys = network.side_file(FILE).get("pretrained_cfg")
    if not isinstance(keys, dict):
        return None
    mode = keys.get("crop_mode") or "center"
    if mode not in _CROP_MODES and "resize" not in network.chosen:
        raise ConfigError(
            f"{FILE} has the crop_mode {mode!r}, which no setting matches. Pass --set resize=MODE "
            "to accept another, and override `prepare` in pre/1/model.py if that is not close."
        )
    try:
        return preprocessing_from(
            FILE,
            resize=_CROP_MODES.get(mode, "center_crop"),
            size=[int(side) for side in keys["input_size"][-2:]],
            crop_fraction=keys.get("crop_pct") or 0.875,
            interpolation=keys.get("interpolation", "bicubic"),
            mean=keys["mean"],
            std=keys["std"],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise ConfigError(f"cannot read pretrained_cfg in {FILE}: {error!r}") from error


def class_count(network: Network) -> int | None:
    """0 for a model that was saved without its classifier."""
    keys = network.side_file(FILE)
    return keys.get("num_classes") if "pretrained_cfg" in keys else None


def class_names(network: Network) -> list[str]:
    return class_names_in(network.side_file(FILE).get("label_names") or None, FILE)
