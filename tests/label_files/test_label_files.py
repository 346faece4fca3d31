import json
import sys

import pytest

from triton_python_model._repository.label_files import read_class_names
from triton_python_model.errors import ConfigError, MissingExtraError
from triton_python_model.labels import Labels
from triton_python_model.presets._sources.names import class_names_in

CAT_DOG = [
    (".yaml", "path: ../pets\nnc: 2\nnames: [cat, dog]  # pets\n"),
    (".yaml", "# Pets\ntrain: a\nnames:\n  1: dog\n  0: cat\ndownload: |\n  x = ['y']\n"),
    (".yml", "---\n- cat\n- dog\n"),
    (".yaml", "0: 'cat'\n1: 'dog'\n"),
    (".json", '["cat", "dog"]'),
    (".json", '[\n  "cat",\n  "dog",\n]'),
    (".json", '{"id2label": {"1": "dog", "0": "cat"}, "label2id": {"LABEL_0": 0}}'),
    (".json", '{"1": "dog", "0": "cat"}'),
    (".json", '{"dog": 1, "cat": 0}'),
    (".json", '{"class_to_idx": {"dog": 1, "cat": 0}}'),
    (".json", '{"0": ["n02123045", "cat"], "1": ["n02084071", "dog"]}'),
    (".json", '[{"id": 1, "name": "dog"}, {"id": 0, "name": "cat"}]'),
    (".json", "{0: 'cat',\n 1: 'dog'}"),
    (".csv", "id,name\n0,cat\n1,dog\n"),
    (".csv", "Class Name;Colour;Class ID\ndog;red;1\n\n;;\ncat;blue;0\n"),
    (".csv", 'Pets\n\n"id", "name"\n"0", "cat"\n"1", "dog"\n'),
    (".csv", "sep=;\nid;name;\n0;cat;\n1;dog;\n"),
    (".csv", ",name\n0,cat\n1,dog\n"),
    (".csv", "name,colour\ncat,red\ndog,blue\n"),
    (".csv", "id,name\n0.0,cat\n1.0,dog\n"),
    (".csv", "1,dog\n0,cat\n"),
    (".tsv", "index\tlabel\n0\tcat\n1\tdog\n"),
    (".txt", "0 cat\n1 dog\n"),
    (".txt", "# Pets\nid name\n1  dog\n\n0  cat\n"),
    (".txt", "0: cat\n1: dog\n"),
    (".txt", "0\tcat\n1\tdog\n"),
    (".txt", "n02123045 cat\nn02084071 dog\n"),
]


def read(tmp_path, suffix, text, encoding="utf-8"):
    path = tmp_path / f"labels{suffix}"
    path.write_bytes(text.encode(encoding))
    return read_class_names(path)


@pytest.mark.parametrize(("suffix", "text"), CAT_DOG)
def test_each_form_is_read_as_windows_saves_it(tmp_path, suffix, text):
    assert read(tmp_path, suffix, text) == ["cat", "dog"]
    assert read(tmp_path, suffix.upper(), text.replace("\n", "\r\n"), "utf-16") == ["cat", "dog"]


@pytest.mark.parametrize(("suffix", "text"), [row for row in CAT_DOG if row[0] != ".txt"])
def test_under_another_suffix_it_is_not_taken_for_plain_names(tmp_path, suffix, text):
    with pytest.raises(ConfigError, match="give it that suffix"):
        read(tmp_path, ".names", text)


@pytest.mark.parametrize(
    ("suffix", "text", "names"),
    [
        (".yaml", "names: [no, on, null, 007, 1.10]", ["no", "on", "null", "007", "1.10"]),
        (".yaml", "names: {1: 007, 0: 10}", ["10", "007"]),
        (".yaml", 'names: ["\\ud83d\\udc36"]', ["🐶"]),
        (".json", '[1.10, 7, null, "a"]', ["1.10", "7", "", "a"]),
        (".json", '{"categories":[{"id":3,"name":"b"},{"id":1,"name":"a"}]}', ["", "a", "", "b"]),
        (".json", '{"0": 0, "1": 1}', ["0", "1"]),
        (".csv", 'id,name\n0,"tench, Tinca tinca"\n2,NA', ["tench, Tinca tinca", "", "NA"]),
        (".csv", "id,name\n0,7\n1,3", ["7", "3"]),
        (".csv", "name\ncat\ndog", ["cat", "dog"]),
        (".csv", "\nname\n\ncat\n\ndog\n\n", ["cat", "dog"]),
        (".csv", "name\r\ncat\r\n  \r\n\t\r\n\xa0\r\ndog", ["cat", "dog"]),
        (".csv", 'name,colour\ncat,red\n,\n"",""\ndog,blue', ["cat", "dog"]),
        (".csv", "sep=,\n,\nname\ncat\ndog", ["cat", "dog"]),
        (".csv", ",name\n0,cat\n\n1,dog", ["cat", "dog"]),
        (".csv", 'name\r\n""\r\ncat\r\n', ["", "cat"]),
        (".txt", "0 cat\n3 7 up", ["cat", "", "", "7 up"]),
        (".txt", "1: cat\n2: dog", ["", "cat", "dog"]),
        (".txt", "n01440764 tench, Tinca tinca\nn01518878 emu", ["tench, Tinca tinca", "emu"]),
    ],
)
def test_names_stay_as_typed_at_their_indices(tmp_path, suffix, text, names):
    assert read(tmp_path, suffix, text) == names


@pytest.mark.parametrize(
    "text",
    [
        "\ncat\n\n traffic light \n\n",
        "7 up\ncola",
        "7 up",
        "1 euro\n2 euro\n5 euro",
        "0 degrees\n90 degrees\n180 degrees",
        "0 stars\n1 star\n2 stars",
        "background\n1 euro\n50 cent",
        "3\n1\n2",
        "16:9\n4:3",
        "tench, Tinca tinca\ngoldfish, Carassius auratus",
        "label, tag\nbox, carton",
        "name\ndate\nid",
        "n01440764\nn01443537",
        "[blank]\n<s>\n</s>\n[UNK]",
        '[\n"\n,\n]\n{\n:',
        "car\ntrain\nsign: stop",
        "defect: scratch\ndefect: dent",
        "positive\n- negative\n---",
        "ID, front\nname, first",
        "[vehicle] car, van\n[animal] cat",
        "tench,Tinca tinca\ngoldfish,Carassius",
        "Boeing 747\nAirbus 320",
        "size 1\nsize 2",
        "Class 0\nClass 1",
        "healthy\ngrade 1\ngrade 2",
        "iPhone 11\nPixel 4\nGalaxy 9",
        "Formula 1\nrally\nkart",
        "#1 pencil\nC#\nkey #2",
        "#ff0000\n#00ff00",
        '12" pizza\n"Tiger" prawn\n\'70s',
        '<blank>\n#\n"\n,\n:\n/\n0\n1\na\nU+0020',
        "0123456789abc!\"#$%&'()*+,-./:;",
        "!\"#$%&'()*+,-./0123456789:;<=>?abc",
    ],
)
def test_a_plain_file_stands_as_it_is(tmp_path, text):
    assert read(tmp_path, ".txt", text) == list(Labels.read(tmp_path / "labels.txt").names)


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        (".txt", " \n", "is empty"),
        (".txt", "1 cat\n2 dog", "line 1: .*'1 cat' may be an index.*`1: cat`"),
        (".txt", "1 euro\n2 euro\n50 cent", "may be an index"),
        (".txt", "0 cat\n0 dog", "line 2: index 0 is there twice"),
        (".txt", "-1 cat\n0 dog", "line 1: '-1' is not an index"),
        (".txt", "0: cat\n1000000: dog", "line 2: '1000000' is not an index"),
        (".txt", "Nr;Tier\n0;Katze\n1;Hund", "line 2: '0;Katze' is not a plain name"),
        (".txt", "0\tcat\tred\n1\tdog\tblue", "not a plain name"),
        (".txt", "label,color\ncat,red", "not a plain name"),
        (".txt", "cat,0\ndog,1", "not a plain name"),
        (".txt", "item {\n  id: 1\n  name: 'cat'\n}", "not a plain name"),
        (".txt", "<labels>\n<label>cat</label>\n</labels>", "not a plain name"),
        (".txt", "names = [\n'cat',\n'dog'\n]", "not a plain name"),
        (".txt", "[data]\nclasses = 2\nnames = obj.names", "not a plain name"),
        (".txt", "train: a\nval: b", "not a plain name"),
        (".json", '{"0": "cat",\n"1": ', "not valid JSON.*line 2"),
        (".json", '{"name": "cat"}\n{"name": "dog"}', "not valid JSON"),
        (".txt", "[cat, dog]", "not a plain name"),
        (".txt", '// Pets\n["cat", "dog"]', "line 1: .* is not a plain name"),
        (".txt", '```json\n["cat", "dog"]\n```', "not a plain name"),
        (".json", '{"categories": [{"id": 1}]}', "entry 1 needs an `id` and a `name`"),
        (".json", "[]", "no class names"),
        (".json", '{"width": 640, "height": 480}', "no class names"),
        (".json", '{"0": "cat", "0": "dog"}', "'0' is there twice"),
        (".json", '{"0": "cat", "00": "dog"}', "index 0 is there twice"),
        (".json", '{"1": 0, "2": 1}', "either side"),
        (".json", '{"names": ["a"], "labels": ["b"]}', "different names"),
        (".yaml", "cat\ndog", "no class names"),
        (".yaml", "names:\n  0: cat\n  0: dog", "'0' is there twice"),
        (".yaml", "names: [cat, dog", "not valid YAML.*line 1"),
        (".yaml", "nc: 2\nnames: [cat dog]", "1 names, but nc is 2"),
        (".csv", "cat\ndog", "no header"),
        (".csv", "id,name\n", "no class names"),
        (".csv", "id,name,label\n0,a,b", "ambiguous"),
        (".csv", "id,name\n0,tench, Tinca tinca", "line 2 has 3 columns"),
        (".csv", 'id,name\n0,"a\nb"', "line break"),
        (".csv", 'id,name\n0,"cat\n1,dog', "Check the quotes"),
        (".csv", ",label\ndog,1\ncat,0", "line 1: the column `label` has only numbers"),
        (".csv", "species,class\ncat,0\ndog,1", "the column `class` has only numbers"),
        (".csv", "nr,name\n1,dog\n0,cat", "line 2: is 1 an index"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(tmp_path, suffix, text, message):
    with pytest.raises(ConfigError, match=f"labels{suffix}.*{message}"):
        read(tmp_path, suffix, text)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("cat 2\ndog 0\nbird 1", 1),
        ("cat 1\ndog 2", 1),
        ("person 0", 1),
        ("/a/airfield 0\n/a/alcove 1", 1),
        ("cat (0)\ndog (1)", 1),
        ("cat -> 0\ndog -> 1", 1),
        ("other\ncat 0\ndog 1", 2),
        ("0 cat\n1 dog\nbird", 1),
        ("cat: 2\ndog: 0\nbird: 1", 1),
        ("cat: 120\ndog: 87", 1),
        ("Animal 64 128 64\nArchway 192 0 128", 1),
        ('"cat"\n"dog"', 1),
        ("'cat'\n'dog'", 1),
        ("\u201ccat\u201d\n\u201cdog\u201d", 1),
        ('emu\n"tench, Tinca tinca"', 2),
        ('0 "cat"\n1 "dog"', 1),
        ("cat,\ndog", 1),
        ("cat;;\ndog;;", 1),
        ("0 cat,\n1 dog", 1),
        ("cat, dog, bird", 1),
        ("# classes\ncat\ndog", 1),
        ("#classes\ncat\ndog", 1),
        ("cat\n\n// dog\nbird", 3),
        ("cat\ndog # or wolf", 2),
        ("Pets:\ncat\ndog", 1),
        ("classes\ncat\ndog", 1),
        ("[Class names]\ncat\ndog", 1),
        ("cat\n\ndog\n\nbird", 2),
        ("* cat\n* dog", 1),
        ("background:0,0,0::\ncat:128,0,0::", 1),
    ],
)
def test_a_line_that_is_more_than_a_name_is_refused_and_a_list_settles_it(tmp_path, text, line):
    with pytest.raises(ConfigError, match=f"labels.txt, line {line}: .*JSON list"):
        read(tmp_path, ".txt", text)
    assert read(tmp_path, ".json", json.dumps(text.split("\n"))) == text.split("\n")


def test_only_yaml_needs_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    assert read(tmp_path, ".json", '["cat"]') == ["cat"]
    with pytest.raises(MissingExtraError, match="onnx"):
        read(tmp_path, ".yaml", "names: [cat]")


@pytest.mark.parametrize(
    ("value", "names"),
    [
        (None, []),
        ("", []),
        ("None", []),
        (("cat", "dog"), ["cat", "dog"]),
        ({2: "dog", "0": "cat"}, ["cat", "", "dog"]),
        ("{0: 'cat', 1: \"dog's\", 2: 7}", ["cat", "dog's", "7"]),
        ('{"0": "\\ud83d\\udc36"}', ["🐶"]),
        ("{0: '\\ud83d\\udc36'}", ["🐶"]),
    ],
)
def test_names_in_metadata(value, names):
    assert class_names_in(value, "model.onnx") == names


@pytest.mark.parametrize(
    "value",
    [
        "cat, dog",
        "3",
        "{}",
        "{0: 'cat', 0: 'dog'}",
        '["\\ud83d"]',
        pytest.param("[" * 5000, id="deep"),
        {0: "cat", "0": "dog"},
        {-1: "cat"},
        {"cat": 0},
        ["a\rb"],
        [True],
        [["cat"]],
    ],
)
def test_bad_metadata_is_refused(value):
    with pytest.raises(ConfigError, match=r"^model\.onnx"):
        class_names_in(value, "model.onnx")
