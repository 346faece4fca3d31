"""What is promised, listed. The listing only grows: a line that no longer holds is a break.

Nothing joins it by itself. `python -m tests.test_public_api START...` adds the lines that begin so.
"""

import argparse
import ast
import importlib
import inspect
import re
import sys
from pathlib import Path

from tests.support.data import ROOT
from triton_python_model._plugins import is_built_in
from triton_python_model._tools.cli import build_parser
from triton_python_model.parameters import declarations
from triton_python_model.presets._registry import PRESETS

LISTING = Path(__file__).with_name("public_api.txt")
PACKAGE = ROOT / "triton_python_model"
# The modules whose `__all__` is public. The last is the root.
MODULES = [
    *("backend", "client", "coco", "draw", "errors", "formats", "formats.arrays", "formats.fields"),
    *("geometry", "labels", "ops.boxes", "ops.class_maps", "ops.images", "ops.masks", "ops.nms"),
    *("ops.placement", "ops.quads", "ops.resize", "ops.rle", "ops.scores", "parameters"),
    *("pipeline", "preprocess", "presets", "presets.kit", "supervision", "task.base"),
    *("task.classification", "task.detection", "task.embedding", "task.instance_segmentation"),
    *(
        "task.depth",
        "task.matte",
        "task.keypoint",
        "task.ocr",
        "task.semantic_segmentation",
        "task.unspecified",
    ),
    *("testing", "video", ""),
]


def is_ours(item):
    return item.__module__.startswith("triton_python_model")


def signature(function):
    """Without annotations, which print differently from one Python to the next."""
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return re.sub(
        r"<(class '.*\.)?(\w+)'?>",  # A default that is a class, or a dataclass's <factory>.
        r"\2",
        str(found.replace(parameters=parameters, return_annotation=found.empty)),
    )


def members(name, item):
    settings = declarations(item)
    for key, setting in settings.items():
        kind = "parameter" if setting._per_request else "setting"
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


def public_names():
    for path in MODULES:
        module = importlib.import_module(f"triton_python_model.{path}".rstrip("."))
        for name in module.__all__:
            yield f"{path}.{name}", getattr(module, name)


def listing():
    lines = [f"preset {entry.name}" for entry in PRESETS.entries() if is_built_in(entry)]
    seen = set()
    for path, item in public_names():
        lines.append(path + (signature(item) if inspect.isfunction(item) else ""))
        if inspect.isclass(item) and is_ours(item) and item not in seen:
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
    """Whether a signature has only gained optional arguments or defaults, or a flag a spelling."""
    if old.startswith("triton-model "):
        return re.sub(r" --[\w-]+ = ", " = ", new, count=1) == old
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


def test_every_exported_name_setting_and_flag_is_listed():
    """A method is not public until someone lists it."""
    names = {path for path, _ in public_names()}
    unlisted = set(listing()) - set(promised())
    assert [line for line in unlisted if line.partition("(")[0] in names] == []
    assert [line for line in unlisted if " " in line.partition("(")[0]] == []


def test_the_reference_has_every_exported_name():
    shown = re.findall(
        r"^::: triton_python_model(\S+)", (ROOT / "docs/reference.md").read_text(), re.M
    )
    names = dict(public_names())
    items = [
        item
        for path, item in names.items()
        if any(f".{path.lstrip('.')}.".startswith(f"{s}.") for s in shown)
    ]
    assert [path for path, item in names.items() if item not in items] == [".__version__"]


def built_in_families():
    folders = PACKAGE / "presets"
    files = [file for file in folders.rglob("*.py") if file != folders / "__init__.py"]
    return [f for f in files if not re.match(r"_|kit$", f.relative_to(folders).parts[0])]


def private_uses(code, family):
    """What a family's code takes from the library that another package could not."""
    public = {line.partition("(")[0] for line in promised()} | {
        "presets.kit",
        "ops.rle",
        "ops.quads",
    }
    for node in ast.walk(ast.parse(code)):
        used = []
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            if module.startswith(("triton_python_model", ".")):
                path = module.removeprefix("triton_python_model").removeprefix(".")
                used = [f"{path}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            used = [alias.name for alias in node.names if "triton_python_model" in alias.name]
        elif isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            if home := {"kit": "presets.kit", "rle": "ops.rle", "quads": "ops.quads"}.get(owner):
                used = [f"{home}.{node.attr}"]
            elif re.match("_triton|_[^_]" if owner != "self" else "_triton", node.attr):
                used = [ast.unparse(node)]
        yield from (
            n for n in used if n not in public and not f"{n}.".startswith(f"presets.{family}.")
        )


def test_the_built_in_presets_use_only_what_is_public():
    families = built_in_families()
    assert PACKAGE / "presets/yolox.py" in families
    for file in families:
        family = file.relative_to(PACKAGE / "presets").parts[0].removesuffix(".py")
        assert list(private_uses(file.read_text(encoding="utf-8"), family)) == [], file


def test_that_rule_sees_each_way_round_it():
    for code in (
        "from triton_python_model.ops.scores import best_classes",
        "from triton_python_model.presets.yolo.head import Layout",
        "from . import yolo",
        "import triton_python_model._text",
        "kit.preset",
        "model._triton_driver",
        "self._triton_driver",
        "found._fields",
    ):
        assert list(private_uses(code, "yolox")), code


def test_what_counts_as_a_break():
    old = "f(a, b=1, *, c)"
    assert takes_every_call("f(a, b=1, d=2, *, e=None, c=0)", old)
    for new in ("f(a, b=2, *, c)", "f(b=1, *, a, c)", "f(a, b=1)", "f(a, b=1, *, c, d)"):
        assert not takes_every_call(new, old)
    old = "triton-model a --b = 1"
    assert takes_every_call("triton-model a --b --c = 1", old)
    for new in ("triton-model a --c = 1", "triton-model a --b --c = 2", "triton-model d --b = 1"):
        assert not takes_every_call(new, old)


if __name__ == "__main__":
    added = [line for line in listing() if line.startswith(tuple(sys.argv[1:]))]
    LISTING.write_text("\n".join(sorted({*promised(), *added})) + "\n", encoding="utf-8")
