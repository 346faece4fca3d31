"""The class to subclass: its settings, and the three methods that may be overridden."""

from typing import Any

from PIL import Image

from triton_python_model._tensors import Array
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.model import Model
from triton_python_model.geometry import Geometry
from triton_python_model.ops.images import MAX_FILE_BYTES, to_rgb
from triton_python_model.ops.pixels import LAYOUTS
from triton_python_model.ops.resize import INTERPOLATIONS
from triton_python_model.parameters import Setting
from triton_python_model.preprocess.driver import PreDriver
from triton_python_model.preprocess.pixels_output import RESIZE_MODES


class PreImageModel(Model):
    """Takes `image`; gives `pixels` and `geometry`. Size, layout and type come from `pixels`.

    Examples:
        >>> class TritonPythonModel(PreImageModel):
        ...     resize = "letterbox"
    """

    resize = Setting(str, "stretch", choices=tuple(RESIZE_MODES))
    interpolation = Setting(str, "bilinear", choices=INTERPOLATIONS)
    antialias = Setting(bool, True)
    size = Setting(tuple[int, ...], minimum=1)
    max_size = Setting(int, minimum=1)
    crop_fraction = Setting(float, 1.0, minimum=0.01, maximum=1)
    pad_value = Setting(tuple[int, ...], (114,), minimum=0, maximum=255)
    pad_position = Setting(str, "center", choices=("center", "top_left"))
    upscale = Setting(bool, True)

    channel_order = Setting(str, "rgb", choices=("rgb", "bgr", "grey"))
    divide_by = Setting(float, 255.0)
    mean = Setting(tuple[float, ...], (0.0,))
    std = Setting(tuple[float, ...], (1.0,))
    layout = Setting(str, choices=LAYOUTS)
    input_layout = Setting(str, choices=LAYOUTS)

    reduced_decoding = Setting(bool, False)
    threads = Setting(int, minimum=1, maximum=64)
    max_file_bytes = Setting(int, MAX_FILE_BYTES, minimum=1)
    max_resized_pixels = Setting(int, 32_000_000, minimum=1)
    background = Setting(tuple[str, ...], attribute=False)
    bit_depth = Setting(int, minimum=8, maximum=16, attribute=False)
    pad_multiple = Setting(int, minimum=1, attribute=False)
    round_down = Setting(bool, False, attribute=False)

    _driver_type = PreDriver
    _triton_driver: PreDriver

    def pre_process_per_image(self, inputs: Inputs, context: Context | None = None) -> Any:
        """Give one image's pixels, as the network takes them, and its `Geometry`."""
        driver = self._triton_driver
        tensor = inputs[driver.image.spec.name]
        if tensor.dtype != object or driver.overridden & {"decode", "prepare"}:
            return self.prepare(self.decode(tensor))
        # No one asks for the PIL image in between, so none is made.
        return driver.pixels.from_file(driver.image.open(tensor))

    def decode(self, tensor: Array) -> Image.Image:
        """One image's input, a file or a UINT8 array, as an upright RGB image."""
        driver = self._triton_driver
        if tensor.dtype != object:
            return driver.image.from_array(tensor)
        file = driver.image.open(tensor)
        driver.pixels.place(file.size)  # If this refuses the size, no decoding was wasted.
        return file.decode()

    def prepare(self, image: Image.Image) -> tuple[Array, Geometry]:
        """Resize and normalise an image as the settings say."""
        return self._triton_driver.pixels.from_image(to_rgb(image))
