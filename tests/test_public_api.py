"""What is promised, listed. The listing only grows: a line that no longer holds is a break."""

import argparse
import ast
import importlib
import inspect
import pkgutil
from pathlib import Path

import triton_python_model
from triton_python_model._tools.cli import build_parser
from triton_python_model.parameters import Parameter, all_declarations
from triton_python_model.presets import PRESETS

LISTING = Path(__file__).with_name("public_api.txt")


def is_ours(item):
    return item.__module__.startswith("triton_python_model")


def signature(function):
    """Without annotations, which print differently from one Python to the next."""
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def members(name, item):
    settings = all_declarations(item)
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


def promised():
    return LISTING.read_text(encoding="utf-8").splitlines()


def arguments(line):
    """The positional arguments with their defaults, and the default of each keyword argument."""
    found = ast.parse(f"def f{line[line.index('(') :]}: pass").body[0].args
    defaults = [None] * (len(found.args) - len(found.defaults)) + found.defaults
    positional, keywords = (
        {arg.arg: default and ast.unparse(default) for arg, default in zip(*pair, strict=True)}
        for pair in ((found.args, defaults), (found.kwonlyargs, found.kw_defaults))
    )
    return positional, keywords, (bool(found.vararg), bool(found.kwarg))


def takes_every_call(new, old):
    """Whether a signature has only gained optional arguments, or defaults."""
    if "(" not in old or new.partition("(")[0] != old.partition("(")[0]:
        return False
    (now, now_named, now_stars), (before, before_named, stars) = arguments(new), arguments(old)
    if list(now)[: len(before)] != list(before) or now_stars != stars:
        return False
    now, before = now | now_named, before | before_named
    keeps = all(name in now and default in (None, now[name]) for name, default in before.items())
    return keeps and all(now[name] is not None for name in now.keys() - before.keys())


def test_every_promise_holds():
    current = listing()
    changed = set(promised()) - set(current)
    assert [old for old in changed if not any(takes_every_call(n, old) for n in current)] == []


def test_every_public_name_is_listed():
    assert set(listing()) - set(promised()) == set()


def test_what_counts_as_a_break():
    old = "f(a, b=1, *, c)"
    assert takes_every_call("f(a, b=1, d=2, *, e=None, c=0)", old)
    for new in ("f(a, b=2, *, c)", "f(b=1, *, a, c)", "f(a, b=1)", "f(a, b=1, *, c, d)"):
        assert not takes_every_call(new, old)


if __name__ == "__main__":
    LISTING.write_text("\n".join(sorted({*promised(), *listing()})) + "\n", encoding="utf-8")
