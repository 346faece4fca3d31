"""The values of a model's settings and parameters: the class's, the config's, a request's."""

from collections.abc import Iterator, Mapping
from typing import Any

from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.parameters import Setting, declarations, fold, non_attributes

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
        self.declared = declarations(type(model), configured)
        on_class = [name for name, setting in self.declared.items() if setting._attribute]
        for name in on_class:
            self.declared[name]._default = vars(model).get(name, self.declared[name]._default)
        # Where a subclass declares one of the library's names itself, the value is the subclass's,
        # and the library goes by its own default.
        self.shadowed_defaults = {
            name: setting._default
            for name, setting in non_attributes(type(model)).items()
            if name in on_class
        }
        self.tunable = {fold(name): s for name, s in self.declared.items() if s._per_request}
        known = {fold(name) for name in self.declared}
        self.undeclared = {key: v for key, v in configured.items() if fold(key) not in known}
        values = self.undeclared | _configured_values(self.declared, configured)
        self.defaults = ParameterValues(values)
        self._taken = {fold(name) for name in values}
        self.attributes = {name: values[name] for name in on_class}
        self.mistaken_for_defaults = [
            name
            for name, setting in self.declared.items()
            if name not in on_class and _attribute_looks_like_override(model, setting, values[name])
        ]

    def resolve(self, sent: Mapping[str, Any]) -> tuple[ParameterValues, dict[str, Any]]:
        """For a request's parameters and headers: all values, and the attributes that change."""
        if not sent:
            return self.defaults, {}
        tuned, unknown = {}, {}
        for key, value in sent.items():
            if setting := self.tunable.get(fold(key)):
                try:
                    tuned[setting._name] = setting._parse(value)
                except ValueError as error:
                    raise InvalidInputError(str(error)) from None
            elif fold(key) not in self._taken:
                unknown[key] = value
        changed = {name: value for name, value in tuned.items() if name in self.attributes}
        return ParameterValues(self.defaults._values | unknown | tuned), changed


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
        if setting._required and values[name] in (None, "", ()):
            raise ConfigError(f"set the parameter {name!r} in the config")
    return values


def _attribute_looks_like_override(model: object, setting: Setting[Any], value: Any) -> bool:
    """Whether the model has a plain attribute that would be another valid value of the setting."""
    own = vars(model).get(setting._name, getattr(type(model), setting._name, None))
    try:
        return own is not None and setting._parse(own) != value
    except ValueError:
        return False
