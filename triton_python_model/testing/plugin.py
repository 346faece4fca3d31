"""The pytest fixtures `load_model` and `make_request`. Installing the package registers them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from triton_python_model import testing


@pytest.fixture
def load_model(request: pytest.FixtureRequest) -> Iterator[Callable[..., testing.LoadedModel]]:
    """`load_model`, with unloading after the test. A relative path may start at the test's file."""
    with ExitStack() as models:

        def load(model: Any, *arguments: Any, **options: Any) -> testing.LoadedModel:
            if not isinstance(model, type) and (beside := request.path.parent / model).is_dir():
                model = beside
            return models.enter_context(testing.load_model(model, *arguments, **options))

        yield load


@pytest.fixture
def make_request() -> Callable[..., Any]:
    """The function `triton_python_model.testing.make_request`."""
    return testing.make_request
