"""Testing models without a server, on a backend that refuses what Triton refuses."""

from triton_python_model._local.fake.module import fake_backend
from triton_python_model.testing.compare import assert_documents_close
from triton_python_model.testing.loading import LoadedModel, load_model, make_request
from triton_python_model.testing.strategies import valid_inputs

__all__ = [
    "LoadedModel",
    "assert_documents_close",
    "fake_backend",
    "load_model",
    "make_request",
    "valid_inputs",
]
