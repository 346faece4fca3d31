"""What training libraries write in, and beside, the files that they export.

timm's few keys are read here. transformers and ultralytics each have a module.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from triton_python_model._tensors import Size
from triton_python_model.errors import ConfigError
from triton_python_model.labels import Labels
from triton_python_model.presets._sources import transformers, ultralytics
from triton_python_model.presets._sources.names import class_names_in
from triton_python_model.presets._sources.transformers import MODEL_FILE
from triton_python_model.presets.kit.preset import Network, Settings, preprocessing_from

SIDE_FILES = (MODEL_FILE, *transformers.PROCESSOR_FILES)
_CROP_MODES = {"center": "center_crop", "squash": "stretch_crop"}  # By timm's names.


def stated_preprocessing(network: Network) -> Settings | None:
    """Return the pre-processing settings in the network's metadata or config files, or None.

    Raises ConfigError if a config file is missing, malformed, or has a step that no setting
    matches.
    """
    if network.task:  # Any config files beside it are then another network's.
        return ultralytics.preprocessing(network)
    try:
        return _timm_preprocessing(network) or transformers.preprocessing(network)
    except ConfigError:
        if network._has_example:  # An example overrides the config files, so ignore their errors.
            return None
        raise


def stated_size(network: Network) -> Size | None:
    settings = ultralytics.size(network)
    with suppress(ConfigError):  # The preset that needs those files reports their fault.
        settings = settings or stated_preprocessing(network) or {}
    if "size" not in settings:
        return None
    sides = settings["size"].value.split(",")
    return int(sides[0]), int(sides[-1])


def without_foreign_side_files(
    network: Network, head: str, class_counts: Collection[int]
) -> Network:
    """Return the network, without its config files if they belong to another one in the folder.

    They do if their architecture lacks `head`, such as "ForImageClassification", or if their number
    of classes is not among `class_counts`.
    """
    architecture, config = network.architecture, network.side_file(MODEL_FILE)
    count = config.get("num_classes") if "pretrained_cfg" in config else None  # timm's
    is_foreign = False
    if "For" in architecture:  # Without that, it is a backbone, which any head may follow.
        is_foreign, count = head not in architecture, len(transformers.class_names(network))
    if is_foreign or (count and min(class_counts) >= 0 and count not in class_counts):
        return replace(network, side_files={})
    return network


def class_names(network: Network, *, from_side_files: bool = True) -> Labels:
    """Return the class names from `--labels`, else the metadata, else `config.json`, else none.

    Raises ConfigError if they are malformed, or if `--labels` and the metadata differ in length.
    """
    if network.labels:
        labels = Labels(tuple(network.labels), "--labels")
        if own_count := ultralytics.class_count(network):
            labels.expect(own_count)  # Where each row names its class, nothing else would notice.
        return labels
    if own := ultralytics.class_names(network):
        return Labels(tuple(own), "the metadata")
    if listed := network.metadata.get("character", "").strip("\r\n"):  # As RapidAI's files have.
        return Labels(tuple(line.strip() for line in listed.split("\n")), "the metadata")
    if from_side_files:
        timm_names = network.side_file(MODEL_FILE).get("label_names") or None
        beside = transformers.class_names(network) or class_names_in(timm_names, MODEL_FILE)
        return Labels(tuple(beside), MODEL_FILE)
    return Labels()


def _timm_preprocessing(network: Network) -> Settings | None:
    keys = network.side_file(MODEL_FILE).get("pretrained_cfg")
    if not isinstance(keys, dict):
        return None
    mode = keys.get("crop_mode") or "center"
    if mode not in _CROP_MODES and "resize" not in network.chosen:
        raise ConfigError(
            f"{MODEL_FILE} has the crop_mode {mode!r}, which no setting matches. Pass --set "
            "resize=MODE to accept another, and override `prepare` in pre/1/model.py if that is "
            "not close."
        )
    try:
        return preprocessing_from(
            MODEL_FILE,
            resize=_CROP_MODES.get(mode, "center_crop"),
            size=[int(side) for side in keys["input_size"][-2:]],
            crop_fraction=keys.get("crop_pct") or 0.875,
            interpolation=keys.get("interpolation", "bicubic"),
            mean=keys["mean"],
            std=keys["std"],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise ConfigError(f"cannot read pretrained_cfg in {MODEL_FILE}: {error!r}") from error
