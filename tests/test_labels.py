import codecs

import pytest

from triton_python_model.errors import ConfigError, InvalidInputError, ResultError
from triton_python_model.labels import Labels

NAMES = ("猫", "café", 'a, b: "c"', "", "traffic light", "كلب", "x\u2028y")
TEXT = "\n".join(NAMES)


def read(tmp_path, data):
    (tmp_path / "étiquettes 1.txt").write_bytes(data)
    return Labels.read(tmp_path / "étiquettes 1.txt", "labels.txt")


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        f"{TEXT}\n".encode(),
        f"{TEXT}\n\n \n".encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", " \t\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
    ],
    ids=lambda data: repr(data[:4] + data[-6:]),
)
def test_files_as_people_save_them(tmp_path, data):
    assert read(tmp_path, data).names == NAMES


def test_utf_16_without_its_mark(tmp_path):
    assert read(tmp_path, "cat\ncafé".encode("utf-16-le")).names == ("cat", "café")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("cat\r\ndog\r\ncafé".encode("cp1252"), "labels.txt is not UTF-8"),
        ("كلب\nقط".encode("utf-16-le"), "labels.txt is not UTF-8"),
        ("cat\ndog".encode("utf-16")[:-1], "labels.txt is not UTF-8"),
        (b" \n", "labels.txt is empty"),
    ],
)
def test_bad_files_are_named(tmp_path, data, message):
    with pytest.raises(ConfigError, match=message):
        read(tmp_path, data)


def test_names():
    labels = Labels(NAMES, "labels.txt")
    assert [labels.name(i) for i in (0, 3, 4)] == ["猫", "3", "traffic light"]
    assert Labels().name(12) == "12"
    with pytest.raises(ResultError, match=r"index 9 needs 10 labels, but labels\.txt has 7"):
        labels.name(9)
    with pytest.raises(ResultError, match="negative"):
        labels.name(-1)


def test_a_name_comes_before_an_index():
    labels = Labels(("2", "cat", "dog", "cat"))
    assert labels.indices(["2", "cat", "0"]) == [0, 1, 3, 0]
    assert Labels(NAMES).indices(["cafe\u0301"]) == [1]
    for unknown in ("cow", "4", "-1", "²"):
        with pytest.raises(InvalidInputError, match="not a label or a class index"):
            labels.indices([unknown])
