"""Pre- and post-processing for vision models on NVIDIA Triton."""

from triton_python_model import _lazy

__all__, __getattr__, __dir__ = _lazy.exports(__name__)
__all__ += ["__version__"]

__version__ = "0.1.0"
