"""Settings: values that a class declares, and that a config or a request may override."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar, get_args, overload

import numpy as np
import orjson

from triton_python_model.errors import ConfigError, InvalidInputError, describe

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Parameter", "Setting"]

T = TypeVar("T")

_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
MISSING_PARAMETER = "the request needs a parameter or header"


class _Options(TypedDict, total=False):
    minimum: float | None
    maximum: float | Setting[int] | None
    choices: Sequence[object]
    per_request: bool
    required: bool
    only_with: str | None


class Setting(Generic[T]):
    """A value that `config.pbtxt` may change. Declare it on a model, and read it as `self.name`.

    Args:
        kind: bool, int, float, str, or a tuple of one of them, such as `tuple[float, ...]`.
        maximum: A number, or another setting whose value is the limit.
        per_request: Whether a request may change it too, as with `Parameter`.
        required: Whether an empty value raises ConfigError at load.
        only_with: The name of a bool setting. This one exists only while that is true.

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
        only_with: str | None = None,
    ) -> None:
        self._is_list = bool(get_args(kind))
        self._kind = get_args(kind)[0] if self._is_list else kind
        if self._kind not in _KIND_NAMES:
            raise TypeError(f"the kind must be bool, int, float, str or a tuple of one: {kind!r}")
        self.default, self.required = default, required
        self.minimum, self.maximum, self.choices = minimum, maximum, tuple(choices)
        self.per_request = per_request or isinstance(self, Parameter)
        self.only_with = only_with

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> T:
        # Loading puts the configured value on the instance, where it hides this one.
        return self if instance is None else self.default  # type: ignore[return-value]

    def parse(self, value: object) -> Any:
        """Convert a value or its text to this setting's type. Raises ValueError if not allowed."""
        if isinstance(value, np.ndarray | np.generic):  # A subclass's default may be one.
            value = value.tolist()
        try:
            if self._is_list:
                return tuple(self._parse_item(item) for item in split_list(value))
            return self._parse_item(value)
        except (ValueError, OverflowError):
            raise ValueError(
                f"parameter {self.name!r} must be {self._allowed()}; got {describe(value)}"
            ) from None

    def _parse_item(self, value: object) -> Any:
        item = _convert(value, self._kind)
        if (
            (self.choices and item not in self.choices)
            or (self.minimum is not None and item < self.minimum)
            or (self.maximum is not None and item > self.maximum)
        ):
            raise ValueError
        return item

    def schema(self, default: object) -> dict[str, Any]:
        """Return the setting's type and bounds as a JSON Schema, with this default."""
        kind = _JSON_TYPES[self._kind]
        return {
            **({"type": "array", "items": {"type": kind}} if self._is_list else {"type": kind}),
            "default": default,
            "minimum": self.minimum,
            "maximum": self.maximum,
            **({"enum": self.choices} if self.choices else {}),
        }

    def _allowed(self) -> str:
        text = _KIND_NAMES[self._kind]
        if self.choices:
            text = "one of " + ", ".join(map(str, self.choices))
        elif self.minimum is not None and self.maximum is not None:
            text += f" from {self.minimum} to {self.maximum}"
        elif self.minimum is not None:
            text += f" of at least {self.minimum}"
        elif self.maximum is not None:
            text += f" of at most {self.maximum}"
        return f"a list with commas between its items, each {text}" if self._is_list else text


class Parameter(Setting[T]):
    """Short for `Setting(..., per_request=True)`. In a hook, `self.name` is that request's value.

    Examples:
        >>> from triton_python_model import PostDetectionModel
        >>> class Dents(PostDetectionModel):
        ...     confidence = Parameter(float, 0.5, minimum=0, maximum=1)
    """


def fold(name: str) -> str:
    """Normalise a name, since headers arrive in any letter case and with hyphens."""
    return name.lower().replace("-", "_")


def is_true(value: object) -> bool:
    """Return whether a value, or its text in a config, means true for a bool setting."""
    return _as_bool(value) is True


def _as_bool(value: object) -> bool | None:
    return _BOOLEANS.get(str(value).strip().lower())


def split_list(value: object) -> Sequence[object]:
    if isinstance(value, str):
        if value.lstrip().startswith("["):  # JSON, for items that hold commas
            return list(orjson.loads(value))
        return [item.strip() for item in value.split(",")] if value.strip() else []
    return value if isinstance(value, tuple | list) else [value]


def _convert(value: object, kind: type) -> Any:
    if kind is bool:
        if (answer := _as_bool(value)) is None:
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
    owner: object, configured: Mapping[str, str] | None = None
) -> dict[str, Setting[Any]]:
    """Copy the settings of a class or a model. A plain attribute overrides a setting's default.

    `configured` holds the config's parameters, which may enable settings that are `only_with`.
    """
    scopes = owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__)
    found: dict[str, Setting[Any]] = {}
    for scope in reversed(scopes):
        for name, value in vars(scope).items():
            if isinstance(value, Setting):
                found[name] = copy.copy(value)
            elif name in found:
                found[name].default = value
    values = {fold(name): setting.default for name, setting in found.items()}
    values |= {fold(key): text for key, text in (configured or {}).items()}
    return {
        name: setting
        for name, setting in found.items()
        if not setting.only_with or is_true(values.get(fold(setting.only_with)))
    }


class _MissingParameterError(InvalidInputError, KeyError):
    __str__ = Exception.__str__  # KeyError's would put quotes round the message.


class ParameterValues(Mapping[str, Any]):
    """One request's parameters, read-only. `tuned` holds the declared ones that it has set."""

    def __init__(self, values: dict[str, Any], tuned: Mapping[str, Any] | None = None) -> None:
        self._values, self.tuned = values, tuned or {}

    def __getitem__(self, name: str) -> Any:
        if name in self._values:
            return self._values[name]
        for key in reversed(self._values):
            if fold(key) == fold(name):
                return self._values[key]
        raise _MissingParameterError(f"{MISSING_PARAMETER} {name!r}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class ParameterResolver:
    """Resolves a model's declarations: class default, then config, then request.

    It sets the configured values as attributes of the `owner`. `siblings` are the classes that
    share its config. A key that only those declare is left to them.
    """

    def __init__(
        self, owner: Any, configured: Mapping[str, str], siblings: Sequence[type] = ()
    ) -> None:
        self.owner, self.declared = owner, declarations(owner, configured)
        self.tunable = {fold(name): s for name, s in self.declared.items() if s.per_request}
        theirs = [name for sibling in siblings for name in declarations(sibling, configured)]
        known = set(map(fold, [*self.declared, *theirs]))
        self.undeclared = {key: v for key, v in configured.items() if fold(key) not in known}
        values = _configured_values(self.declared, configured)
        vars(owner).update(values)
        self.defaults = ParameterValues(self.undeclared | values)
        self._fixed = set(map(fold, self.defaults))

    def resolve(self, sent: Mapping[str, Any]) -> ParameterValues:
        """Return every parameter's value for a request that sent these parameters and headers."""
        if not sent:
            return self.defaults
        tuned, unknown = {}, {}
        for key, value in sent.items():
            if setting := self.tunable.get(fold(key)):
                try:
                    tuned[setting.name] = setting.parse(value)
                except ValueError as error:
                    raise InvalidInputError(str(error)) from None
            elif fold(key) not in self._fixed:
                unknown[key] = value
        return ParameterValues(self.defaults._values | unknown | tuned, tuned)


def _configured_values(
    declared: Mapping[str, Setting[Any]], configured: Mapping[str, str]
) -> dict[str, Any]:
    by_folded_name = {fold(key): value for key, value in configured.items()}
    values: dict[str, Any] = {}
    # Settings whose maximum is another setting come last, when that value is known.
    for name in sorted(declared, key=lambda key: isinstance(declared[key].maximum, Setting)):
        setting = declared[name]
        default = setting.default
        if isinstance(setting.maximum, Setting):
            setting.maximum = values[setting.maximum.name]
            if default is not None:
                default = min(default, setting.maximum)
        value = by_folded_name.get(fold(name), default)
        try:
            values[name] = None if value is None else setting.parse(value)
        except ValueError as error:
            advice = ". If the model's attribute of that name means something else, rename it."
            raise ConfigError(f"{error}{advice * (fold(name) not in by_folded_name)}") from None
        if setting.required and values[name] in (None, "", ()):
            raise ConfigError(f"set the parameter {name!r} in the config")
    return values
