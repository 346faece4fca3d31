"""`--resume` never mixes two models' answers, nor takes one folder's photos for another's."""

import json
import shutil
import urllib.request
from pathlib import Path

import pytest

from tests.new.creating import new
from tests.support.echo import labels_in, write_images, write_pipeline
from tests.support.models import command
from tests.support.proxies import http_proxy
from tests.support.weights import detector
from triton_python_model._cli import main
from triton_python_model._local.server.process import Server

NAMES = ["cat", "dog", "owl"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return write_pipeline(tmp_path_factory.mktemp("resuming"))


@pytest.fixture
def resume(repository, tmp_path, monkeypatch, capfd):
    """Runs in a folder of `tmp_path`, and gives the errors."""

    def run(folder, *images, output=tmp_path / "out"):
        monkeypatch.chdir(tmp_path / folder)
        status = main(["run", str(repository), *map(str, images), f"--output={output}", "--resume"])
        errors = capfd.readouterr().err.partition("error: ")[2]
        assert status == bool(errors)
        return errors

    return run


def lines(file):
    return [json.loads(line) for line in Path(file).read_bytes().splitlines()]


@pytest.mark.server
@pytest.mark.timeout(300)
def test_an_update_between_two_runs_or_during_one(tmp_path, capfd):
    models, images = tmp_path / "models", write_images(tmp_path / "a", 4)
    new(models, "--name=find", "--onnx", detector(tmp_path / "a.onnx", NAMES), "--device=cpu")
    new(models, "--tiled=find")
    explicit = ["--model-control-mode=explicit", "--load-model=*"]

    def predict(address, model, output, *sources):
        arguments = [f"{address}/{model}", *sources, "--output", tmp_path / output, "--resume"]
        status = main(["predict", *map(str, arguments), "--in-flight=1"])
        return status, capfd.readouterr().err, len(lines(tmp_path / output))

    def switch(flag):
        assert (done := command("update", models, flag)).returncode == 0, done.stderr
        urllib.request.urlopen(f"{http}/v2/repository/models/find/load", b"{}").close()

    def switch_at_the_third_image(flag):
        def intercept(request):
            paths.append(request.path)
            if request.path.endswith("/infer") and paths.count(request.path) == 3:
                switch(flag)

        paths = []
        return http_proxy(server.address("http"), intercept=intercept)

    with Server(models, arguments=explicit) as server:
        http, grpc = (f"{name}://{server.address(name)}" for name in ("http", "grpc"))
        for model in ("find", "tiled"):
            assert predict(grpc, model, model, images / "00000.png") == (0, "", 1)

        weights = detector(tmp_path / "b.onnx", NAMES[::-1])
        with switch_at_the_third_image(f"--onnx={weights}") as proxy:
            status, errors, count = predict(f"http://{proxy}", "find", "one", images)
        assert (status, "'find' went from version 1 to 2" in errors, count) == (1, True, 2)

        for address, model in ((http, "find"), (grpc, "find"), (grpc, "tiled")):
            status, errors, count = predict(address, model, model, images)
            assert (status, "another version of 'find': 1, not 2" in errors, count) == (1, True, 1)

        with switch_at_the_third_image("--to-version=1") as proxy:
            status, errors, count = predict(f"http://{proxy}", "tiled", "two", images)
        assert (status, "'find' went from version 2 to 1" in errors, count) == (1, True, 2)

        assert predict(http, "tiled", "tiled", images)[::2] == (0, 4)
        server.process.kill()


def test_a_record_of_an_earlier_release_is_completed(real, tmp_path):
    images, record = write_images(tmp_path / "a", 2), tmp_path / ".out.origin"
    arguments = ["predict", real.url("ensemble"), f"--output={tmp_path / 'out'}", "--resume"]
    main([*arguments, str(images / "00000.png")])
    record.write_text('{"model": "ensemble", "set of parameters": {}, "version": "the latest"}')
    assert main([*arguments, str(images)]) == 0
    assert [labels_in(line) for line in lines(tmp_path / "out")] == [["0"], ["1"]]
    versions = {key: value for key, value in lines(record)[0].items() if "version of" in key}
    assert versions == {f"version of {name!r}": "1" for name in ("ensemble", "pre", "post")}


def test_another_folder_with_the_same_names(resume, tmp_path):
    first, second = write_images(tmp_path / "a", 1), write_images(tmp_path / "b", 2)
    assert not resume("a", ".")
    assert f"start from {first}," in resume("b", ".")
    assert f"start from {first}," in resume("b", second)
    assert not resume("a", second)
    assert len(lines(tmp_path / "out")) == 3


def test_whole_paths_resume_from_any_folder_until_one_is_relative(resume, tmp_path):
    first, second = write_images(tmp_path / "a", 1), write_images(tmp_path / "b", 1)
    assert not resume("a", first)
    assert not resume("b", ".")
    assert f"start from {second}," in resume("a", ".")


def test_a_folder_that_moves_with_its_results(resume, tmp_path):
    write_images(tmp_path / "a", 2)
    assert not resume("a", "00000.png", output="results/out")
    shutil.move(tmp_path / "a", tmp_path / "moved")
    assert not resume("moved", ".", output="results/out")
    assert [line["source"] for line in lines("results/out")] == ["00000.png", "00001.png"]


def test_a_file_that_windows_or_pandas_has_rewritten(resume, tmp_path):
    write_images(tmp_path / "a", 3)
    saved = '{"source": "a\\\\00000.png"}\r\n\r\n\ufeff{"frame": null, "source": "a\\/00001.png"}'
    (tmp_path / "out").write_bytes(saved.encode("utf-8-sig"))
    assert not resume(".", "a")
    added = (tmp_path / "out").read_bytes().removeprefix(saved.encode("utf-8-sig"))
    assert json.loads(added)["source"] == "a/00002.png"


@pytest.mark.parametrize(("on_disk", "in_the_file"), [("é", "e\u0301"), ("e\u0301", "é")])
def test_accents_as_another_system_spells_them(resume, tmp_path, on_disk, in_the_file):
    write_images(tmp_path / on_disk, 1)
    (tmp_path / "out").write_text(json.dumps({"source": f"{in_the_file}/00000.png"}))
    assert not resume(".", on_disk)
    assert len(lines("out")) == 1


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ('{"source": "a"}\r\n'.encode("utf-16"), "is UTF-16"),
        ('{"source": "é"}\r\n'.encode("cp1252"), "line 1: the text is not UTF-8"),
        ('{"source":"é"}'.encode("cp1252"), "line 1: the text is not UTF-8"),
        (b'{\n  "source": "a"\n}\n', "line 1: each result must be on a line of its own"),
        (b'[{"source": "a"}]', "line 1: each result must be on a line of its own"),
        (b'{"source":"a"}\n{"source":null}', 'line 2: it has no "source"'),
        (b'{"source":"a"}{"source":"b"}', "line 1: each result must be on a line of its own"),
    ],
)
def test_a_file_that_cannot_take_more_lines_is_left_as_it_is(resume, tmp_path, saved, cause):
    write_images(tmp_path / "a", 1)
    (tmp_path / "out").write_bytes(saved)
    assert cause in resume(".", "a")
    assert (tmp_path / "out").read_bytes() == saved
