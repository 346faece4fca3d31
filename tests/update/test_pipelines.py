"""New networks for a pipeline that has its own, with PP-OCR's as the example."""

import shutil
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.new.creating import faults, new, parameters
from tests.support.models import command, encoded
from tests.support.networks import constant_network, ocr_networks
from tests.support.pipelines import painted
from tests.support.processes import wait_until
from tests.support.sides import Sides, caught
from tests.support.weights import detector, recogniser, touched, update
from tests.update.test_under_load import MODES
from tests.update.test_update import files_of, rewrite
from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.formats import parse_document
from triton_python_model.presets import PaddleOcr
from triton_python_model.testing import load_model

IMAGE = encoded(painted((640, 640)))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return {role: f"--onnx={file}" for role, file in ocr_networks(tmp_path).items()}


@pytest.fixture
def models(files):
    return new(Path("models"), *files.values())


def retrained(characters="ba", **options):
    return f"--onnx={recogniser(Path('new.onnx'), characters, **{'score': 0.75, **options})}"


def read(model):
    (found,) = parse_document(model.predict(IMAGE))
    return (*found.texts, *found.scores.tolist())


def seen(repository):
    with load_model(repository / "ocr") as model:
        return read(model)


@pytest.mark.parametrize(("characters", "height"), [("ba", 48), ("é ba", 32)])
def test_the_characters_go_with_the_weights_there_and_back(models, characters, height, capsys):
    update(models, retrained(characters, height=height))
    assert (seen(models), faults(models)) == (("ab", 0.75), [])
    assert parameters(models / "ocr")["line_height"] == str(height)
    assert '"/models/ocr_recognition_v2"' in (models / "Dockerfile").read_text()
    printed = capsys.readouterr().out
    assert "a new alphabet.txt" in printed and "recognition: ocr_recognition -> ocr_" in printed
    update(models, "--to-version=1")
    assert (seen(models), faults(models)) == (("ab", 1), [])
    update(models, "--to-version=2")
    assert seen(models) == ("ab", 0.75)


def test_a_height_that_only_the_old_file_had_shown_goes_with_it(files):
    models = new(Path("models"), files["detection"], retrained(height=32))
    update(models, retrained(height="h"))
    assert '"48" } }  # the preset\'s default' in (models / "ocr/config.pbtxt").read_text()
    update(models, retrained(height="h"), "--set=line_height=64")
    update(models, retrained(height="h"))
    assert parameters(models / "ocr")["line_height"] == "64"


def test_what_the_user_made_of_it_stays(models, files):
    rewrite(models / "ocr/alphabet.txt", "a", "ä")
    rewrite(models / "ocr/1/model.py", "pass", "confidence = 0.25")
    for model in ("ocr", "ocr_recognition"):
        rewrite(models / model / "config.pbtxt", "max_batch_size: 8", "max_batch_size: 2  # Ours.")
    update(models, retrained("ab", score=0.375), "--set=growth=2")
    update(models, "--onnx", touched(Path("detection.onnx")))
    assert seen(models) == ("äb", 0.375)
    assert parameters(models / "ocr")["growth"] == "2"
    for model in ("ocr", "ocr_recognition_v2"):
        assert "max_batch_size: 2  # Ours." in (models / model / "config.pbtxt").read_text()

    for version in ("1", "2"):
        shutil.rmtree(models / "ocr" / version)
    assert seen(models) == ("äb", 0.375)
    unused = [f"no version uses .retired/ocr_{role}" for role in ("detection", "recognition")]
    assert [fault.message.partition(". It")[0] for fault in faults(models)] == unused


def test_the_same_files_are_nothing_to_do_and_characters_alone_are_a_version(models, files, capsys):
    update(models, *files.values())
    assert "Nothing to do" in capsys.readouterr().out
    Path("keys.txt").write_text("x\ny\n")
    update(models, "--labels=keys.txt")
    assert (seen(models), faults(models)) == (("xy", 1), [])
    assert not (models / "ocr/alphabet.txt").exists()


def test_a_recogniser_that_reads_other_text_is_stopped(models):
    Path("keys.txt").write_text("a\nb\n")
    with pytest.raises(ConfigError, match="such as 'ba' for 'ab'"):
        update(models, retrained(states_them=False), "--labels=keys.txt")


def test_several_at_once_and_one_that_it_did_not_have(files):
    models = new(Path("models"), files["detection"], files["recognition"])
    update(models, files["direction"], retrained())
    assert (seen(models), faults(models)) == (("ab", 0.75), [])
    names = list(map(parameters(models / "ocr").get, files))
    assert names == ["ocr_detection", "ocr_recognition_v2", "ocr_direction_v2"]


def test_a_network_that_takes_no_batch_in_place_of_one_that_did(models):
    rewrite(
        models / "ocr_detection/config.pbtxt", "platform", "instance_group { count: 3 } platform"
    )
    blank = {"y": np.zeros((1, 1, 64, 64), np.float32)}
    update(
        models,
        "--onnx",
        constant_network(Path("d.onnx"), blank, shape=(1, 3, "h", "w")),
        "--accept-changes",
    )
    assert (seen(models), faults(models)) == ((), [])
    assert "count: 3" in (models / "ocr_detection_v2/config.pbtxt").read_text()


def test_a_recogniser_that_does_not_list_its_characters(models, files):
    Path("keys.txt").write_bytes(b"\xef\xbb\xbfb\r\na\r\n")
    for flag in (retrained(states_them=False), files["detection"]):
        with pytest.raises(ConfigError, match="does not list its characters"):
            update(models, flag)
        update(models, flag, "--labels=keys.txt")
        assert seen(models) == ("ab", 0.75)


def test_a_refusal_changes_nothing(models, files, monkeypatch):
    before = files_of(models)
    Path("keys.txt").write_text("a\nb\nc\nd\ne\n")
    for cause, flags in {
        "paddle-ocr expects": [f"--onnx={detector(Path('yolo.onnx'), ['dog'])}"],
        "expects a detection": [
            retrained(),
            f"--onnx={touched(recogniser(Path('other.onnx'), 'ab'))}",
        ],
        "characters": [retrained(), "--labels=keys.txt"],
        "no parameter 'grouth'": [retrained(), "--set=grouth=1"],
        "would not work": [retrained(), "--set=line_height=1"],
        "--example and --config are for one network": [retrained(), "--example", "a.jpg", "a.npy"],
    }.items():
        with pytest.raises((ConfigError, InvalidInputError), match=cause):
            update(models, *flags)
    monkeypatch.setattr(PaddleOcr.alphabet_file, "default", "./alphabet.txt")
    with pytest.raises(ConfigError, match="no setting of ocr says where"):
        update(models, retrained())
    assert files_of(models) == before


@pytest.mark.server
@pytest.mark.timeout(300)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.few("poll")
def test_no_request_is_lost_even_if_it_is_loaded_before_its_network(models, mode):
    answers, is_over = [None], threading.Event()

    def call():
        while not is_over.wait(0.02):
            answers.append(read(model))

    def load(*names):
        for name in names if mode == "explicit" else ():
            url = f"http://{sides.server.address('http')}/v2/repository/models/{name}/load"
            urllib.request.urlopen(url, b"{}").close()

    def until(score):
        wait_until(lambda: answers[-1] == ("ab", score) or calling.done())

    with Sides(models, arguments=MODES[mode]) as sides, ThreadPoolExecutor(1) as pool:
        model = sides.named("grpc")["ocr"]
        calling = pool.submit(call)
        try:
            until(1)
            assert command("update", models, retrained()).returncode == 0
            load("ocr", "ocr_recognition_v2")
            until(0.75)
            assert command("update", models, "--to-version=1").returncode == 0
            load("ocr")
            until(1)
        finally:
            is_over.set()
        calling.result()
    assert set(answers[1:]) == {("ab", 1), ("ab", 0.75)}


@pytest.mark.server
def test_a_network_that_never_comes_is_named(models):
    update(models, retrained(), "--set=max_call_seconds=2")
    names = ("ocr", "ocr_detection", "ocr_direction")
    arguments = ["--model-control-mode=explicit", *(f"--load-model={name}" for name in names)]
    with Sides(models, arguments=arguments) as sides:
        error = caught(read, sides.named("grpc")["ocr"])
    assert error.code == "UNAVAILABLE" and "ocr_recognition_v2" in str(error)
