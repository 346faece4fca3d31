"""Calling a served model."""

from triton_python_model.client.remote import TritonRemoteModel

__all__ = ["TritonRemoteModel"]
