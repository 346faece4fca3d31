"""The manual's examples run, and its links lead somewhere."""

import doctest
import importlib
import inspect
import json
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

import triton_python_model
from tests.support.clips import make_clip, numbered
from tests.support.data import EXAMPLES, ROOT, blocks, section
from tests.support.models import GEOMETRY, config
from triton_python_model._local.server.process import Server
from triton_python_model.geometry import Geometry
from triton_python_model.testing import load_model

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *(ROOT / folder / "README.md" for folder in ("example_models", "benchmarks", "zoo")),
    *sorted((ROOT / "docs").glob("*.md")),
]
WITH_A_SERVER = ROOT / "docs" / "calling.md"
WITH_PYTHON = [p for p in PAGES[1:] if p != WITH_A_SERVER and "```python" in p.read_text("utf-8")]
# test_shell_examples.py and test_plugins.py run these sections.
RUN_ELSEWHERE = {"hooks.md": "A worked example", "extending.md": "A network family"}


def run_page(page, text, monkeypatch):
    """Save the blocks that start with a path, and run the other Python ones in their order."""
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    found = blocks(text)
    assert any(language == "python" for language, _ in found)
    for language, code in found:
        if named := re.match(r"# (models/\S+)\n", code):
            file = Path(named[1])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(code[named.end() :], encoding="utf-8")
            if file.name.startswith("test_"):
                subprocess.run([sys.executable, "-m", "pytest", "-q", file], check=True)
        elif language == "python":
            exec(compile(code, page.name, "exec"), vars(module))


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])


@pytest.mark.parametrize("page", WITH_PYTHON, ids=lambda page: page.name)
def test_examples(page, monkeypatch):
    text = page.read_text(encoding="utf-8")
    if heading := RUN_ELSEWHERE.get(page.name):
        text = text.replace(section(page.name, heading), "")
    run_page(page, text, monkeypatch)


@pytest.fixture(scope="module")
def detection_server():
    with Server(EXAMPLES / "detection") as server:
        yield server


@pytest.mark.server
def test_examples_that_call_a_server(detection_server, monkeypatch):
    Path("example_models").symlink_to(EXAMPLES)
    make_clip(Path("clip.mp4"), numbered(2))
    text = (page := WITH_A_SERVER).read_text(encoding="utf-8")
    for port, protocol in ((8000, "http"), (8001, "grpc")):
        text = text.replace(f"127.0.0.1:{port}", detection_server.address(protocol))
    run_page(page, text, monkeypatch)


def run_examples(item, replace=("", "")):
    names = dict(vars(sys.modules[item.__module__]))
    text = inspect.getdoc(item).replace(*replace)
    test = doctest.DocTestParser().get_doctest(text, names, item.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test, clear_globs=False)
    assert attempted and not failed
    return test.globs


def with_examples():
    """All that the root exports, and whatever else has an example."""
    found = {getattr(triton_python_model, n) for n in triton_python_model.__all__ if n[0] != "_"}
    for file in (ROOT / "triton_python_model").rglob("*.py"):
        if ">>> " in file.read_text(encoding="utf-8"):
            path = ".".join(file.relative_to(ROOT).with_suffix("").parts)
            items = filter(callable, vars(importlib.import_module(path)).values())
            found |= {
                i
                for i in items
                if getattr(i, "__module__", "") == path and ">>> " in (i.__doc__ or "")
            }
    return sorted(found - {triton_python_model.TritonRemoteModel}, key=lambda item: item.__name__)


@pytest.mark.parametrize("item", with_examples(), ids=lambda item: item.__name__)
def test_docstring_examples(item):
    Path("example_models").symlink_to(EXAMPLES)
    model_class = run_examples(item).get("TritonPythonModel")
    if model_class and issubclass(model_class, triton_python_model.PostModel):
        geometry = Geometry.stretch((12, 12), (6, 6)).to_array()
        with load_model(model_class, config({"x": ("FP32", [6, 6])} | GEOMETRY)) as model:
            document = model.predict({"x": [[[0, 0, 2, 2, 1, 0]] * 6], "geometry": [geometry]})
        assert document["task"] == model_class._result_type.task


@pytest.mark.server
def test_the_clients_docstring_example(detection_server):
    Path("example_models").symlink_to(EXAMPLES)
    address = ("127.0.0.1:8000", detection_server.address("http"))
    run_examples(triton_python_model.TritonRemoteModel, address)


@pytest.mark.server
def test_a_task_from_outside_is_served_and_read(monkeypatch):
    page, text = ROOT / "docs" / "extending.md", section("extending.md", "A task")
    assert not any(re.search(r"\b_\w", code) for _, code in blocks(text))
    run_page(page, text, monkeypatch)
    with Server(Path("models")) as server:
        remote = f'TritonRemoteModel("http://{server.address("http")}/post")'
        client = blocks(text)[-1][1].replace('load_model("models/post")', remote)
        assert remote in client
        program = f"from triton_python_model.client import TritonRemoteModel\n{client}"
        subprocess.run([sys.executable, "-B", "-c", program], check=True)


@pytest.mark.weights
def test_the_manuals_pipeline_runs_on_the_demos_networks(monkeypatch):
    run_page(page := ROOT / "docs" / "pipelines.md", page.read_text(encoding="utf-8"), monkeypatch)
    for model in (EXAMPLES / "cascade").glob("*"):
        if model.name != "both":
            Path("models", model.name).symlink_to(model.resolve())
    with load_model("models/both") as model:
        assert "espresso" in str(model.predict(EXAMPLES / "photos" / "coffee.jpg"))


def test_the_readmes_model_gives_the_readmes_json(monkeypatch):
    text = PAGES[0].read_text(encoding="utf-8")
    run_page(PAGES[0], text, monkeypatch)
    Path("models/post/labels.txt").write_text("cat\ndog\n")
    rows = [[162, 51, 266, 253.5, 0.98, 1], [0, 0, 9, 9, 0.1, 0]]
    geometry = Geometry.stretch((1280, 1280), (640, 640)).to_array()
    with load_model("models/post", config({"rows": ("FP32", [-1, 6])} | GEOMETRY)) as model:
        document = model.predict({"rows": [rows], "geometry": [geometry]})
    assert document == json.loads(dict(blocks(text))["json"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_page_that_the_package_names_exists():
    files = (ROOT / "triton_python_model").rglob("*.py")
    named = {n for f in files for n in re.findall(r"docs/[\w-]+\.md", f.read_text("utf-8"))}
    assert named and [name for name in named if not (ROOT / name).is_file()] == []
