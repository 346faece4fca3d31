"""Semantic segmentation networks, such as DeepLab and SegFormer."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from triton_python_model import Context, Geometry, Inputs, Parameter, Setting
from triton_python_model.errors import ConfigError
from triton_python_model.labels import Labels
from triton_python_model.ops import rle
from triton_python_model.ops.class_maps import logits_to_class_map
from triton_python_model.ops.masks import logit_rles
from triton_python_model.ops.scores import are_probabilities
from triton_python_model.presets import TorchvisionPreprocess, kit
from triton_python_model.presets.kit import Array, Shape
from triton_python_model.task.semantic_segmentation import PostSemanticSegmentationModel, Stuffs

_EXPECTED = kit.Expected(
    1, "logits [classes, h, w] or [h, w, classes], or an integer class map [h, w]"
)
_NEEDS_THRESHOLD = "needs the parameter 'threshold': 0 for logits, 0.5 for probabilities."


class SemanticSegmentation(PostSemanticSegmentationModel):
    """Takes logits, which it upsamples before the argmax, or an integer class map.

    One channel of scores needs `threshold`: class 1 is above it, and class 0 the rest. With more
    channels, a pixel whose best score is not above it has no class. With `multi_label`, each class
    covers the pixels where its own score is above it, so masks may overlap.
    """

    axis_order = Setting(str, choices=("channels_first", "channels_last"))
    threshold = Setting(float)
    multi_label = Setting(bool, False)

    classes = Parameter(tuple[str, ...], ())

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, partial(_fits, self))
        if self.multi_label and self.threshold is None:
            raise ConfigError(f"multi_label {_NEEDS_THRESHOLD}")

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Stuffs:
        geometry = kit.geometry_of(context)
        maps = _channels(self, kit.tensors_of(self, inputs)[0], geometry)
        if self.multi_label:
            stuffs = _each_class_alone(self, maps, geometry)
        else:
            stuffs = Stuffs.from_class_map(_class_map(self, maps, geometry))
        if wanted := context.parameters["classes"]:
            return stuffs[np.isin(stuffs.labels, kit.labels_of(self).indices(wanted))]
        return stuffs


def _channels(model: SemanticSegmentation, tensor: Array, geometry: Geometry) -> Array:
    maps, order = _EXPECTED.one_image(tensor[None], rank=3), model.axis_order
    if len(maps) == 1 or maps.shape[2] == 1:  # A class map has gained its one channel.
        order = "channels_first" if len(maps) == 1 else "channels_last"
    return kit.channels_first(maps, geometry.input_size, order, len(kit.labels_of(model)))


def _each_class_alone(model: SemanticSegmentation, maps: Array, geometry: Geometry) -> Stuffs:
    kit.labels_of(model).expect(len(maps))
    seen, size = geometry.visible_box, geometry.image_size
    masks = logit_rles(maps, np.tile(seen, (len(maps), 1)), geometry, model.threshold or 0)
    present = [index for index, mask in enumerate(masks) if rle.area(mask)]
    rles = np.array([rle.to_image(masks[index], seen, size) for index in present], object)
    return Stuffs(rles=rles, labels=np.array(present, np.int64), image_size=size)


def _class_map(model: SemanticSegmentation, maps: Array, geometry: Geometry) -> Array:
    labels = kit.labels_of(model)
    if model.threshold is not None:
        labels.expect(max(2, len(maps)))
        floor = np.full(maps[:1].shape, model.threshold, np.float32)
        best = logits_to_class_map(np.concatenate([floor, maps]), geometry)
        if len(maps) > 1:  # In place, since a photo's map is large.
            best = best.astype(np.promote_types(best.dtype, np.int8), copy=False)
            np.maximum(np.subtract(best, 1, out=best), -1, out=best)
        return best
    if len(maps) > 1:
        labels.expect(len(maps))
        return logits_to_class_map(maps, geometry)
    if maps.dtype.kind != "f":
        narrowest = np.result_type(*map(np.min_scalar_type, (int(maps.min()), int(maps.max()))))
        return geometry.mask_to_image(maps[0].astype(narrowest), fill=-1)
    raise ConfigError(
        f"one channel of floats {_NEEDS_THRESHOLD} A class map must have an integer type."
    )


def _fits(model: SemanticSegmentation, dims: Shape) -> bool:
    labels, shape = kit.labels_of(model), kit.per_image((1, *dims), rank=3)
    # Either outer axis may be the classes'. If neither can be, the label file is another's.
    if shape and not {shape[0], shape[2]} & {-1, 1, len(labels)}:
        labels.expect(shape[2] if model.axis_order == "channels_last" else shape[0])
    return shape is not None


def _read(network: kit.Network) -> kit.Reading | None:
    maps = network.outputs[0] if len(network.outputs) == 1 else network.output("out", "logits")
    shape = kit.per_image((1, *maps.shape), rank=3) if maps else None
    if not maps or not shape or network.task not in (None, "semantic"):
        return None
    if network.stated("task") == "depth":  # ultralytics names its channel as if it were a class.
        return None
    spans = any(kit.spans_input(sides, network.input_size) for sides in (shape[1:], shape[:2]))
    if maps.length or not (spans or -1 in shape):
        return None
    if not network.task:
        counts = (shape[0], shape[2]) if maps.is_float else (-1,)  # A class map shows no count.
        network = kit.without_foreign_side_files(network, "ForSemanticSegmentation", counts)
    classes = kit.class_names(network)
    evidence = _evidence(network, maps, shape, classes)
    settings = kit.stated_preprocessing(network) or _usual_preprocessing(network)
    if not network.task:
        settings |= _thresholds(network, maps, shape)
        return kit.Reading(evidence, [maps], settings, classes)
    for_client = kit.client_parameters(network, "semantic", classes.names)
    if len(classes.names) == 1:  # Its one class is then class 1, against the background.
        classes = Labels(("background", *classes.names), classes.source)
        settings |= kit.settings_from("ultralytics", threshold=0) if maps.is_float else {}
    return kit.Reading(evidence, [maps], settings, classes, for_client)


def _thresholds(network: kit.Network, maps: kit.Tensor, shape: Shape) -> kit.Settings:
    """Infer `threshold` and `multi_label`, for one channel or for independent channels."""
    settings: kit.Settings = {}
    is_single, values = 1 in (shape[0], shape[2]), maps.values
    if not is_single and "multi_label" not in network.chosen:
        if maps.operator == "Sigmoid":
            settings = kit.settings_from("its graph ends in Sigmoid", multi_label=True)
        elif maps.is_float and not network.architecture and _may_be_sigmoids(values, shape):
            return kit.settings_from(kit.ASSUMED, multi_label=False)
    stand_alone = settings or kit.is_true(network.chosen.get("multi_label"))
    if values is not None and maps.is_float and (is_single or stand_alone):
        settings |= kit.settings_from(kit.TRIAL, threshold=0.5 * are_probabilities(values))
    return settings


def _may_be_sigmoids(values: Array | None, shape: Shape) -> bool:
    if values is None:
        return True
    sums = (values.reshape(shape).sum(axis, np.float64) for axis in (0, 2))
    return are_probabilities(values) and not any(np.allclose(s, 1, atol=0.01) for s in sums)


def _evidence(network: kit.Network, maps: kit.Tensor, shape: Shape, classes: Labels) -> str | None:
    """Depth, heat maps and restored images have such shapes too, so a shape proves nothing."""
    if network.task:
        return "its metadata has the task semantic"
    if "ForSemanticSegmentation" in (architecture := network.architecture):
        return f"config.json has the architecture {architecture}"
    is_input_sized = network.input_size in (shape[1:], shape[:2])
    if _is_torchvisions(network) and is_input_sized:
        return "it has torchvision's output 'out', at the input's size"
    if not maps.is_float and is_input_sized and 1 in shape and "UINT8" not in maps.data_type:
        return "it has a whole number for each pixel"
    if is_input_sized and len(classes.names) in (shape[0], shape[2]):
        return f"it has a map of the input's size for each name in {classes.source}"
    if is_input_sized and network.labels and min(shape[0], shape[2]) > 1:
        classes.expect(shape[0] if shape[1:] == network.input_size else shape[2])
    return None


def _is_torchvisions(network: kit.Network) -> bool:
    """Whether it is torchvision's. A lone `out` of one or three channels may be an image."""
    out = network.output("out")
    shape = out.dims(rank=3) if out else None
    return shape is not None and (network.output("aux") is not None or shape[0] > 3)


def _usual_preprocessing(network: kit.Network) -> kit.Settings:
    mean, std = TorchvisionPreprocess.mean, TorchvisionPreprocess.std
    resize, size = "stretch", 512
    if _is_torchvisions(network) and not network.chosen.keys() & {"size", "resize"}:
        resize, size = "shortest_edge", 520
    return kit.preprocessing_from(kit.ASSUMED, resize=resize, size=size, mean=mean, std=std)


PRESET = kit.Preset("a semantic segmenter", SemanticSegmentation, _EXPECTED.text, _read)
