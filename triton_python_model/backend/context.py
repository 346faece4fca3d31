"""The two arguments of a hook."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from triton_python_model.geometry import Geometry


class Inputs(tuple[Any, ...]):
    """One image's arrays, by position or by name. An optional input that was left out is None.

    An unknown name raises KeyError.

    Examples:
        >>> inputs = Inputs([[0.9], [7]], names=["scores", "classes"])
        >>> inputs["classes"] is inputs[1]
        True
    """

    names: Sequence[str]

    def __new__(cls, arrays: Iterable[Any], names: Sequence[str] = ()) -> Inputs:
        inputs = super().__new__(cls, arrays)
        inputs.names = names
        return inputs

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.names:
                raise KeyError(f"there is no input {key!r}; the inputs are {list(self.names)}")
            key = self.names.index(key)
        return super().__getitem__(key)


@dataclass(frozen=True)
class Context:
    """A hook's second argument: the request's parameters and id, the image's index in the request,
    and the image's `Geometry` if the model has that input.

    Examples:
        >>> Context({"confidence": 0.5}, request_id="", index=0).parameters["confidence"]
        0.5
    """

    parameters: Mapping[str, Any]
    request_id: str
    index: int
    geometry: Geometry | None = None
    # `kit.pick_*` record here that they dropped objects, so that no hook has to pass that on.
    _truncations: list[int] = field(default_factory=list, repr=False, compare=False)
