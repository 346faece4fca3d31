"""What training libraries write in, and beside, the files that they export."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from triton_python_model._tensors import Size
from triton_python_model.errors import ConfigError
from triton_python_model.labels import Labels
from triton_python_model.presets._sources import timm, transformers, ultralytics
from triton_python_model.presets.kit.preset import Network, Settings

SIDE_FILES = (transformers.MODEL_FILE, *transformers.PROCESSOR_FILES)


def stated_preprocessing(network: Network) -> Settings | None:
    """The pre-processing that the file's own library states for it, if one does."""
    if network.task:  # Any side files are then another network's.
        return ultralytics.preprocessing(network)
    try:
        return timm.preprocessing(network) or transformers.preprocessing(network)
    except ConfigError:
        if network._has_example:  # That outranks the side files, so their faults do not matter.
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
    """A folder may hold several networks. Drop its side files if they describe another kind of
    `head`, such as "ForImageClassification", or a number of classes that is not one of these.
    """
    architecture, count = network.architecture, timm.class_count(network)
    is_foreign = False
    if "For" in architecture:  # Without that, it is a backbone, which any head may follow.
        is_foreign, count = head not in architecture, len(transformers.class_names(network))
    if is_foreign or (count and min(class_counts) >= 0 and count not in class_counts):
        return replace(network, side_files={})
    return network


def class_names(network: Network, *, from_side_files: bool = True) -> Labels:
    """Those of `--labels`, else those in the file's metadata, else those beside it, else none."""
    if network.labels:
        labels = Labels(tuple(network.labels), "--labels")
        if own_count := ultralytics.class_count(network):
            labels.expect(own_count)  # Where each row names its class, nothing else would notice.
        return labels
    if own := ultralytics.class_names(network):
        return Labels(tuple(own), "the metadata")
    if from_side_files:
        beside = transformers.class_names(network) or timm.class_names(network)
        return Labels(tuple(beside), transformers.MODEL_FILE)
    return Labels()
