"""The reference shows every exported name, and the built-in presets use no other."""

import ast
import graphlib
import importlib
import re

import grimp

from tests.support.data import ROOT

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


def public_names():
    for path in MODULES:
        module = importlib.import_module(f"triton_python_model.{path}".rstrip("."))
        for name in module.__all__:
            yield f"{path}.{name}", getattr(module, name)


def test_the_reference_has_every_exported_name():
    entries = re.findall(
        r"^::: triton_python_model(\S*)(?:\n {4}[^[]*\[([^]]*)\])?",
        (ROOT / "docs/reference.md").read_text(),
        re.M,
    )
    # An entry that lists its members shows only those.
    shown = [path for path, members in entries if not members]
    shown += [f"{path}.{name}" for path, members in entries for name in re.findall(r"\w+", members)]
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
    public = {path for path, _ in public_names()} | {"presets.kit", "ops.rle", "ops.quads"}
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
        "model._triton_loop",
        "self._triton_loop",
        "found._fields",
    ):
        assert list(private_uses(code, "yolox")), code


def test_only_a_models_own_layers_touch_its_private_state():
    own = ("backend", "preprocess", "task", "pipeline", "formats")
    for file in PACKAGE.rglob("*.py"):
        if file.relative_to(PACKAGE).parts[0] not in own:
            assert not re.search(r"\b_triton_|\b_result_type", file.read_text("utf-8")), file


def test_no_module_imports_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count."""
    graph = grimp.build_graph("triton_python_model", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "triton_python_model.backend.job" in imports["triton_python_model.backend.loop"]
    # grimp cannot see the C extension, and takes an import of it for one of its package.
    imports["triton_python_model.core.compiled"].discard("triton_python_model.core")
    graphlib.TopologicalSorter(imports).prepare()
