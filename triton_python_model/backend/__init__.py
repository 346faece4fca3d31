"""What a model needs inside Triton's Python backend."""

from triton_python_model.backend.context import Context, Inputs

__all__ = ["Context", "Inputs"]
