"""The input `image`: an encoded file, or an array of pixels."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from triton_python_model._tensors import Array
from triton_python_model.backend.config import ModelConfig
from triton_python_model.backend.triton import CALLERS
from triton_python_model.errors import ConfigError, InvalidInputError, describe
from triton_python_model.ops.images import MAX_FILE_BYTES, ImageFile
from triton_python_model.ops.memory import MAX_DECODE_BYTES, MOST_BYTES_A_PIXEL, MemoryBudget
from triton_python_model.ops.pixels import from_array, layouts_of
from triton_python_model.ops.rgb import parse_background


class ImageInput:
    """Opens a request's image. The argument `limits` is any object with the attributes
    `max_file_bytes`, `max_image_pixels`, `max_decode_bytes` and `input_layout`.
    """

    def __init__(
        self,
        config: ModelConfig,
        names: Sequence[str],
        background: Sequence[str] | None,
        bit_depth: int | None,
    ) -> None:
        self._background, self._bit_depth = parse_background(background), bit_depth
        self.budget = MemoryBudget(MAX_DECODE_BYTES)
        self.spec = config.inputs["image" if "image" in names else names[0]]
        if self.spec.data_type not in ("TYPE_STRING", "TYPE_UINT8"):
            raise ConfigError(
                f"the input {self.spec} must be TYPE_STRING with dims [1] for a file, "
                "or TYPE_UINT8 with dims such as [-1, -1, 3] for an array"
            )

    def open(self, tensor: Array, limits: Any, parameters: Mapping[str, Any]) -> ImageFile:
        """Open an encoded file within the limits. `parameters` are the request's."""
        if tensor.size != 1:
            raise InvalidInputError(f"an image is one file; got {tensor.size}")
        file, max_bytes = tensor.item(), limits.max_file_bytes
        # A pipeline has already checked the caller's file, and sends the pixels uncompressed.
        if file[:2] == b"BM" and CALLERS in parameters:
            max_bytes = max(max_bytes, MAX_FILE_BYTES)
        self.budget.limit = limits.max_decode_bytes
        decoding = self._background, self._bit_depth, self.budget
        return ImageFile(file, max_bytes, limits.max_image_pixels, *decoding)

    def from_array(self, tensor: Array, limits: Any) -> Image.Image:
        by_dims = layouts_of(self.spec.shape[-3:], channels=(1, 3, 4))
        layout = limits.input_layout or (by_dims[0] if len(by_dims) == 1 else None)
        self.budget.limit = limits.max_decode_bytes
        pixels = tensor.size // min(tensor.shape[-3:], default=1) if tensor.size else 0
        self.budget.take(MOST_BYTES_A_PIXEL * pixels, describe(tensor))
        return from_array(tensor, layout, limits.max_image_pixels, self._background)
