"""The values of a model's settings and parameters: the class's, the config's, a request's."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.parameters import Setting, declarations, fold

MISSING_PARAMETER = "the request needs a parameter or header"


class _MissingParameterError(InvalidInputError, KeyError):
    __str__ = Exception.__str__  # KeyError's would put quotes round the message.


class ParameterValues(Mapping[str, Any]):
    """One request's parameters, read-only. `tuned` has the declared ones that it has set."""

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
        """All values, for a request that has these parameters and headers."""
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
    # Those that another setting bounds come last, when its value is known.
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
