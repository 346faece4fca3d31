"""Pre-processing: from an image file or array to a network's input and its `Geometry`."""

from triton_python_model.preprocess.model import PreImageModel

__all__ = ["PreImageModel"]
