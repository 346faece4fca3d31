"""Values that a class declares once and a config, or a request, may change."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar, get_args, overload

import numpy as np
import orjson

from triton_python_model.errors import describe

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Parameter", "Setting"]

T = TypeVar("T")
_OFF_CLASS = "_triton_settings"  # Where a class keeps the settings that it has no attribute for.

_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class _Options(TypedDict, total=False):
    minimum: float | None
    maximum: float | Setting[int] | None
    choices: Sequence[object]
    per_request: bool
    required: bool
    attribute: bool
    only_with: str | None


class Setting(Generic[T]):
    """A value that `config.pbtxt` may change. Declare it on a model, and read it as `self.name`.

    Args:
        kind: bool, int, float, str, or a tuple of one of them, such as `tuple[float, ...]`.
        per_request: A request may change it too, as with `Parameter`.
        required: The model does not load while the value is empty.
        attribute: False keeps it off the class, where it would take over a subclass's attribute
            of the same name. Read it from `context.parameters`, or with `kit.settings_of`.
        only_with: It exists only while the config sets the setting of this name to true.

    Examples:
        >>> from triton_python_model import PostDetectionModel
        >>> class Dents(PostDetectionModel):
        ...     stride = Setting(int, 32, choices=(16, 32))
    """

    @overload
    def __init__(
        self: Setting[T], kind: type[T], default: T, **options: Unpack[_Options]
    ) -> None: ...

    @overload
    def __init__(self: Setting[T | None], kind: type[T], **options: Unpack[_Options]) -> None: ...

    def __init__(
        self,
        kind: Any,
        default: Any = None,
        *,
        minimum: float | None = None,
        maximum: Any = None,
        choices: Sequence[object] = (),
        per_request: bool = False,
        required: bool = False,
        attribute: bool = True,
        only_with: str | None = None,
    ) -> None:
        self._is_list = bool(get_args(kind))
        self._kind = get_args(kind)[0] if self._is_list else kind
        if self._kind not in _KIND_NAMES:
            raise TypeError(f"the kind must be bool, int, float, str or a tuple of one: {kind!r}")
        self._default, self._required = default, required
        self._minimum, self._maximum, self._choices = minimum, maximum, tuple(choices)
        self._per_request = per_request or isinstance(self, Parameter)
        self._attribute, self._only_with = attribute, only_with

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        if self._only_with or not self._attribute:
            delattr(owner, name)
            setattr(owner, _OFF_CLASS, {**vars(owner).get(_OFF_CLASS, {}), name: self})

    def __get__(self, instance: object, owner: type) -> T:
        # Loading puts the configured value on the instance, where it hides this one.
        return self if instance is None else self._default  # type: ignore[return-value]

    def _parse(self, value: object) -> Any:
        if isinstance(value, np.ndarray | np.generic):  # A subclass's default may be one.
            value = value.tolist()
        try:
            if self._is_list:
                return tuple(self._parse_item(item) for item in _split(value))
            return self._parse_item(value)
        except (ValueError, OverflowError):
            raise ValueError(
                f"parameter {self._name!r} must be {self._allowed()}; got {describe(value)}"
            ) from None

    def _parse_item(self, value: object) -> Any:
        item = _convert(value, self._kind)
        if (
            (self._choices and item not in self._choices)
            or (self._minimum is not None and item < self._minimum)
            or (self._maximum is not None and item > self._maximum)
        ):
            raise ValueError
        return item

    def _described(self, default: object) -> dict[str, Any]:
        """With JSON Schema's names for the types."""
        kind = _JSON_TYPES[self._kind]
        return {
            **({"type": "array", "items": {"type": kind}} if self._is_list else {"type": kind}),
            "default": default,
            "minimum": self._minimum,
            "maximum": self._maximum,
            **({"enum": self._choices} if self._choices else {}),
        }

    def _allowed(self) -> str:
        text = _KIND_NAMES[self._kind]
        if self._choices:
            text = "one of " + ", ".join(map(str, self._choices))
        elif self._minimum is not None and self._maximum is not None:
            text += f" from {self._minimum} to {self._maximum}"
        elif self._minimum is not None:
            text += f" of at least {self._minimum}"
        elif self._maximum is not None:
            text += f" of at most {self._maximum}"
        return f"a list with commas between its items, each {text}" if self._is_list else text


class Parameter(Setting[T]):
    """Short for `Setting(..., per_request=True)`. In a hook, `self.name` is that request's value.

    Examples:
        >>> from triton_python_model import PostDetectionModel
        >>> class Dents(PostDetectionModel):
        ...     confidence = Parameter(float, 0.5, minimum=0, maximum=1)
    """


def fold(name: str) -> str:
    """Headers arrive in any letter case, and with hyphens."""
    return name.lower().replace("-", "_")


def _split(value: object) -> Sequence[object]:
    if isinstance(value, str):
        if value.lstrip().startswith("["):  # JSON, for items that hold commas
            return list(orjson.loads(value))
        return [item.strip() for item in value.split(",")] if value.strip() else []
    return value if isinstance(value, tuple | list) else [value]


def _convert(value: object, kind: type) -> Any:
    if kind is bool:
        if (answer := _BOOLEANS.get(str(value).strip().lower())) is None:
            raise ValueError
        return answer
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError
    if kind is str:
        return str(value)
    number = float(value)
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise ValueError
    if kind is float:
        return number
    try:
        return int(value)  # Exact beyond 2**53, where `number` is not.
    except ValueError:
        return int(number)


def declarations(
    owner: type, configured: Mapping[str, str] | None = None
) -> dict[str, Setting[Any]]:
    """A copy of each of a class's settings. A subclass may assign an attribute a new default."""
    config = (configured or {}).items()
    switches = {fold(key) for key, value in config if _BOOLEANS.get(value.strip().lower())}
    attributes: dict[str, Setting[Any]] = {}
    for base in reversed(owner.__mro__):
        for name, value in (vars(base) | vars(base).get(_OFF_CLASS, {})).items():
            if not isinstance(value, Setting):
                if name in attributes:
                    attributes[name]._default = value
            elif value._attribute and value._only_with in (None, *switches):
                attributes[name] = copy.copy(value)
    return non_attributes(owner, switches) | attributes


def non_attributes(owner: type, switches: Collection[str] = ()) -> dict[str, Setting[Any]]:
    return {
        name: copy.copy(setting)
        for base in reversed(owner.__mro__)
        for name, setting in vars(base).get(_OFF_CLASS, {}).items()
        if not setting._attribute and setting._only_with in (None, *switches)
    }
