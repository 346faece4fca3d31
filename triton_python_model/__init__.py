"""Pre- and post-processing for vision models on NVIDIA Triton."""

__all__ = ["__version__"]

__version__ = "0.1.0"
