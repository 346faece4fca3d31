"""What is promised, listed. A line that changes or goes is a break; a new line is a new promise."""

import argparse
import importlib
import inspect
import pkgutil
from pathlib import Path

import triton_python_model
from triton_python_model.cli import build_parser
from triton_python_model.parameters import Parameter, declarations
from triton_python_model.repository.recipes import PRESETS

LISTING = Path(__file__).with_name("public_api.txt")


def is_ours(item):
    return item.__module__.startswith("triton_python_model")


def signature(function):
    """Without annotations, which print differently from one Python to the next."""
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def members(name, item):
    settings = declarations(item)
    for key, setting in settings.items():
        kind = "parameter" if isinstance(setting, Parameter) else "setting"
        yield f"{name} {kind} {key} = {setting._default!r}"
    for owner in filter(is_ours, item.__mro__):
        for key in vars(owner).keys() - settings.keys():
            if key[0] != "_" or key in (
                "__init__",
                "__call__",
                "__len__",
                "__getitem__",
                "__enter__",
            ):
                value = getattr(item, key)
                yield f"{name}.{key}{signature(value) if callable(value) else ''}"


def listing():
    lines, seen = [f"preset {name}" for name in PRESETS], set()
    found = pkgutil.walk_packages(triton_python_model.__path__, "triton_python_model.")
    for module in (importlib.import_module(m.name) for m in found if "__main__" not in m.name):
        for name in getattr(module, "__all__", ()):
            item = getattr(module, name)
            path = f"{module.__name__.partition('.')[2]}.{name}"
            lines.append(path + (signature(item) if inspect.isfunction(item) else ""))
            if inspect.isclass(item) and item not in seen:
                seen.add(item)
                lines += members(path, item)
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        for action in parser._actions[1:]:
            flags = " ".join(action.option_strings) or action.metavar
            lines.append(f"triton-model {name} {flags} = {action.default!r}")
    return sorted(set(lines))


def test_the_listing_is_current():
    assert listing() == LISTING.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    LISTING.write_text("\n".join(listing()) + "\n", encoding="utf-8")
