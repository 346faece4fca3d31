"""Networks that give one vector for an image, such as DINOv2 and CLIP's vision tower."""

import re
from collections.abc import Mapping

import numpy as np

from triton_python_model import Context, Embedding, Inputs, PostEmbeddingModel, Setting
from triton_python_model.errors import ConfigError
from triton_python_model.ops.scores import finite
from triton_python_model.presets import TorchvisionPreprocess, kit
from triton_python_model.presets.kit import Shape

_EXPECTED = kit.Expected(
    1, "one vector [size], or with 'pooling' set, tokens [n, size]", needs_geometry=False
)
_VECTOR_NAME = re.compile("embed|feature|pool", re.IGNORECASE)
_TOKENS = "last_hidden_state"


class ImageEmbedding(PostEmbeddingModel):
    """Takes a vector [size], or tokens [n, size] of which `pooling` takes the first or the mean.

    `normalize` scales the vector to length 1.
    """

    pooling = Setting(str, choices=("first", "mean"))
    normalize = Setting(bool, False)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)

        def fits(shape: Shape) -> bool:
            if self.pooling:
                return kit.per_image(shape, rank=2) is not None
            return sum(size > 1 for size in shape) <= 1

        _EXPECTED.check(self, fits)

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Embedding:
        vector = finite(kit.tensors_of(self, inputs)[0])
        if self.pooling:
            tokens = _EXPECTED.one_image(vector, rank=2)
            vector = tokens[0] if self.pooling == "first" else tokens.mean(axis=0)
        elif vector.squeeze().ndim > 1:
            raise _EXPECTED.misfit(vector.shape)
        length = np.linalg.norm(vector.astype(np.float64)) if self.normalize else 0
        return Embedding(vector=vector.ravel() / (length or 1))


def _read(network: kit.Network) -> kit.Reading | None:
    vector = network.output("image_embeds", "pooler_output", _TOKENS)
    if vector is None and len(network.outputs) == 1:
        vector = network.outputs[0]
    if vector is None or not vector.is_float or network.task:
        return None
    pooling: kit.Settings = {}
    if not vector.length:
        if not vector.dims(rank=2) or not (vector.name == _TOKENS or "pooling" in network.chosen):
            return None
        pooling = _pooling(network)
    usual = kit.preprocessing_from(kit.ASSUMED, TorchvisionPreprocess, size=224)
    settings = (kit.stated_preprocessing(network) or usual) | pooling
    return kit.Reading(_evidence(network, vector), [vector], settings)


def _pooling(network: kit.Network) -> kit.Settings:
    if network.side_file("config.json").get("model_type") == "dinov2":
        return kit.settings_from("DINOv2's pooler_output is its first token", pooling="first")
    if "pooling" not in network.chosen:
        raise ConfigError(
            f"the network gives {_TOKENS}, a vector for each token, and none for the image. Export "
            "it with pooler_output, or pass --set pooling=first or --set pooling=mean."
        )
    return {}


def _evidence(network: kit.Network, vector: kit.Tensor) -> str | None:
    if network.output("logits"):  # A classifier that also shows its features.
        return None
    if _VECTOR_NAME.search(vector.name) or vector.name == _TOKENS:
        return f"it has the output {vector.name!r}"
    config = network.side_file("config.json")
    features, classes = config.get("num_features"), config.get("num_classes")
    if "pretrained_cfg" in config and vector.length == features != classes:  # timm's
        return "config.json has as many features as its vector has numbers"
    values = vector.values
    # A softmax that is sure of one class has length 1 too, but no negative number.
    if values is not None and values.min() < 0 and abs(np.linalg.norm(values) - 1) < 1e-3:
        return "its vector has length 1"
    return None


PRESET = kit.Preset("an embedding network", ImageEmbedding, _EXPECTED.text, _read)
