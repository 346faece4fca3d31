"""The values of a model's settings and parameters: the class's, the config's, a request's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.parameters import (
    Parameter,
    Setting,
    config_only_declarations,
    declarations,
    fold,
)

MISSING_PARAMETER = "the request needs a parameter or header"


class _MissingParameterError(InvalidInputError, KeyError):
    __str__ = Exception.__str__  # KeyError's would put quotes round the message.


class ParameterValues(Mapping[str, Any]):
    """One request's parameters, read-only."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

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
    """Resolves a model's declarations: class default, then config, then request."""

    def __init__(self, model: object, configured: Mapping[str, str]) -> None:
        on_class = declarations(type(model), configured)
        config_only = config_only_declarations(type(model))
        for name, setting in on_class.items():
            setting._default = vars(model).get(name, setting._default)
        # Where a subclass declares one of those names itself, the value is the subclass's,
        # and the library goes by its own default.
        self.shadowed_defaults = {
            name: config_only[name]._default for name in config_only.keys() & on_class
        }
        self.declared = config_only | on_class
        self.tunable = {
            fold(name): setting
            for name, setting in self.declared.items()
            if isinstance(setting, Parameter)
        }

        known = {fold(name) for name in self.declared}
        self.undeclared = {key: v for key, v in configured.items() if fold(key) not in known}
        values = self.undeclared | _configured_values(self.declared, configured)
        self.defaults = ParameterValues(values)
        self._taken = {fold(name) for name in values}
        self.attributes = {name: values[name] for name in on_class}
        self.mistaken_for_defaults = [
            name
            for name, setting in config_only.items()
            if name not in on_class and _attribute_looks_like_override(model, setting, values[name])
        ]

    def resolve(self, sent: Mapping[str, Any]) -> ParameterValues:
        """The values for a request that sent these parameters and headers."""
        if not sent:
            return self.defaults
        unknown = {key: value for key, value in sent.items() if fold(key) not in self._taken}
        return ParameterValues(self.defaults._values | unknown | self._tuned(sent))

    def attributes_among(self, sent: Mapping[str, Any]) -> list[str]:
        """The names of the model's attributes that a request changes."""
        names = [self.tunable[key]._name for key in map(fold, sent) if key in self.tunable]
        return [name for name in names if name in self.attributes]

    def _tuned(self, sent: Mapping[str, Any]) -> dict[str, Any]:
        tuned = {}
        for key, value in sent.items():
            if setting := self.tunable.get(fold(key)):
                try:
                    tuned[setting._name] = setting._parse(value)
                except ValueError as error:
                    raise InvalidInputError(str(error)) from None
        return tuned


def _configured_values(
    declared: Mapping[str, Setting[Any]], configured: Mapping[str, str]
) -> dict[str, Any]:
    by_folded_name = {fold(key): value for key, value in configured.items()}
    values: dict[str, Any] = {}
    # Those that another setting bounds come last, when its value is known.
    for name in sorted(declared, key=lambda key: isinstance(declared[key]._maximum, Setting)):
        setting = declared[name]
        default = setting._default
        if isinstance(setting._maximum, Setting):
            setting._maximum = values[setting._maximum._name]
            if default is not None:
                default = min(default, setting._maximum)
        value = by_folded_name.get(fold(name), default)
        try:
            values[name] = None if value is None else setting._parse(value)
        except ValueError as error:
            raise ConfigError(str(error)) from None
    return values


def _attribute_looks_like_override(model: object, setting: Setting[Any], value: Any) -> bool:
    """Whether the model has a plain attribute that would be another valid value of the setting."""
    own = vars(model).get(setting._name, getattr(type(model), setting._name, None))
    try:
        return own is not None and setting._parse(own) != value
    except ValueError:
        return False
