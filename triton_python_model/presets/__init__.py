"""Finished models for well-known networks. Subclass one as `TritonPythonModel`."""

from triton_python_model import _lazy

__all__, __getattr__, __dir__ = _lazy.exports(__name__)
