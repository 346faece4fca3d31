"""A Hypothesis strategy for requests that a model's config accepts."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from triton_python_model._local.repository.config import parse_config
from triton_python_model._tensors import Array, numpy_type, object_array
from triton_python_model.backend.config import GEOMETRY, ModelConfig, TensorSpec
from triton_python_model.errors import needs_extra
from triton_python_model.geometry import Geometry
from triton_python_model.testing.loading import LoadedModel

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy


def valid_inputs(
    model: LoadedModel | Mapping[str, Any] | str,
    *,
    max_side: int = 8,
    elements: Mapping[str, SearchStrategy[Any]] | None = None,
) -> SearchStrategy[dict[str, Array]]:
    """Return a Hypothesis strategy for dicts of input arrays that a model or a config accepts.

    Dynamic sizes go up to `max_side`, and floats from -1000 to 1000. An input named `geometry`
    holds a valid one, and a string input named `image` holds PNG files. `elements` maps an input's
    name to a strategy for its values. Raises MissingExtraError without Hypothesis.
    """
    with needs_extra("all"):
        from hypothesis import strategies as st
        from hypothesis.extra.numpy import arrays

    raw = model.config if isinstance(model, LoadedModel) else parse_config(model)
    config = ModelConfig.from_dict(raw)
    sides, largest_batch = st.integers(1, max_side), min(config.max_batch_size, max_side)
    sizes = st.tuples(st.integers(1, 64), st.integers(1, 64))

    def values(spec: TensorSpec, shape: tuple[int, ...]) -> SearchStrategy[Array]:
        dtype, own = np.dtype(numpy_type(spec.data_type)), (elements or {}).get(spec.name)
        count = int(np.prod(shape))
        if spec.name == GEOMETRY and own is None and shape[-1] == 8:
            rows = st.builds(Geometry.stretch, sizes, sizes).map(Geometry.to_array)
            stacked = st.lists(rows, min_size=count // 8, max_size=count // 8)
            return stacked.map(lambda found: np.array(found, dtype).reshape(shape))
        if dtype.kind == "O":
            files = st.builds(_png, sizes, st.tuples(*[st.integers(0, 255)] * 3))
            default = files if spec.name == "image" else st.text(max_size=20).map(str.encode)
            items = st.lists(default if own is None else own, min_size=count, max_size=count)
            return items.map(lambda found: object_array(found, shape))
        bounds = {"min_value": -1000, "max_value": 1000} if dtype.kind == "f" else None
        return arrays(dtype, shape, elements=bounds if own is None else own)

    @st.composite
    def request(draw: DrawFn) -> dict[str, Array]:
        batch = [draw(st.integers(1, largest_batch))] if config.batched else []
        inputs = list(config.inputs.values())
        sent = [spec for spec in inputs if not spec.optional or draw(st.booleans())]
        drawn = {}
        for spec in sent or inputs[:1]:
            dims = [draw(sides) if size < 0 else size for size in spec.dims]
            drawn[spec.name] = draw(values(spec, (*batch, *dims)))
        return drawn

    return request()


def _png(size: tuple[int, int], colour: tuple[int, ...]) -> bytes:
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, "PNG")
    return file.getvalue()
