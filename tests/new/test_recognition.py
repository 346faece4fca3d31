"""What `new` concludes, says, and refuses. `tests/zoo` has the real exports."""

import ast
import dataclasses
import json
import re
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.new.creating import create, new, parameters
from tests.support.data import EXAMPLES, PHOTOS
from tests.support.networks import QUERIES, constant_network, yolo_head
from tests.zoo.stand_in import write_export
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model.errors import ConfigError
from triton_python_model.formats import parse_document
from triton_python_model.testing import load_model
from zoo.recording import Recording

LOGITS = {"logits": np.float32([[-1, 3, 2]])}
ULTRALYTICS = {"task": "detect", "stride": "32", "names": '{"0": "\\ud83d\\udc36", "1": "b\'"}'}
VIT = {"architectures": ["ViTForImageClassification"], "model_type": "vit"}


def beside(folder, **files):
    for name, keys in files.items():
        (folder / f"{name}.json").write_text(keys if isinstance(keys, str) else json.dumps(keys))


def answer(made, **request):
    with load_model(made / "ensemble") as model:
        return parse_document(model.predict(PHOTOS / "astronaut.jpg", parameters=request))[0]


@pytest.mark.weights
def test_a_real_detr_is_not_read_with_sigmoids(tmp_path):
    file = EXAMPLES / "detection/infer/1/model.onnx"
    with pytest.raises(ConfigError, match="seems to mean no object"):
        new(tmp_path / "made", "--onnx", file, "--preset", "rt-detr-detection")


@pytest.mark.parametrize(("metadata", "is_said"), [(None, True), (ULTRALYTICS, False)])
def test_missing_class_names_are_mentioned(tmp_path, capsys, metadata, is_said):
    create(tmp_path, {"output0": yolo_head()}, metadata=metadata)
    assert ("list them in post/labels.txt" in capsys.readouterr().out) == is_said


def test_every_setting_names_its_source_and_the_assumed_ones_are_listed(tmp_path, capsys):
    made = create(tmp_path, LOGITS, "--set", "mean=0.5")
    configs = (made / "pre/config.pbtxt").read_text() + (made / "post/config.pbtxt").read_text()
    lines = re.findall(r'^parameters \{ key: "(\w+)".*\}  # (.+)$', configs, re.MULTILINE)
    assert len(lines) == configs.count("parameters {")
    sources = dict(lines)
    assert (sources["mean"], sources["std"]) == ("--set", "assumed")
    assert sources["softmax"] == "the trial run"
    printed = capsys.readouterr().out.splitlines()
    assert "is a classifier (softmax-classification): its output is" in printed[0]
    (assumed,) = (line for line in printed if line.startswith("Assumed"))
    assert set(re.findall(r"(\w+)=", assumed)) == {k for k, v in sources.items() if v == "assumed"}
    assert len(printed) < 8 + 1  # And what a layout would save.


def test_ultralytics_metadata_gives_the_names_and_reaches_its_client(tmp_path, capsys):
    beside(tmp_path, config="{ another network's")
    made = create(tmp_path, {"output0": yolo_head()}, metadata=ULTRALYTICS)
    assert re.search(r"resize=letterbox.*\(ultralytics' recipe\)", capsys.readouterr().out)
    assert (made / "post/labels.txt").read_text(encoding="utf-8") == "🐶\nb'\n"
    for_client = ast.literal_eval(parameters(made / "infer")["metadata"])
    assert for_client == {"task": "detect", "stride": 32, "names": {0: "🐶", 1: "b'"}}


def test_evidence_applies_with_a_preset_too_and_set_overrides_it(tmp_path):
    processor = {"size": 64, "image_mean": [0.25] * 3, "resample": 3}
    beside(tmp_path, config=VIT | {"id2label": {"2": "c", "0": "a", "1": "b"}})
    beside(tmp_path, preprocessor_config=processor)
    made = create(tmp_path, LOGITS, "--preset", "softmax-classification", "--set", "std=2")
    found = parameters(made / "pre")
    assert (found["resize"], found["interpolation"]) == ("stretch", "bicubic")
    assert (found["mean"], found["std"]) == ("0.25,0.25,0.25", "2")
    assert answer(made).labels.tolist() == ["b"]


@pytest.mark.parametrize("edge", range(225, 300, 7))
def test_a_crop_fraction_gives_the_processors_own_edge(tmp_path, edge):
    processor = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": edge}}
    beside(tmp_path, config=VIT, preprocessor_config=processor)
    made = create(tmp_path, LOGITS, shape=(1, 3, 224, 224))
    assert int(224 / float(parameters(made / "pre")["crop_fraction"])) == edge


def test_a_label_file_with_gaps_at_its_end(tmp_path):
    (tmp_path / "data.yaml").write_text("names: [cat, dog, '']\n")
    made = create(tmp_path, LOGITS, "--labels", tmp_path / "data.yaml")
    assert answer(made, top_k=3).labels.tolist() == ["dog", "2", "cat"]


SIGMOIDS = {"scores": np.linspace(0.1, 0.9, 9, dtype=np.float32)[None]}
TOKENS = {"last_hidden_state": np.float32([[[1, 2], [3, 6]]])}
UNKNOWN_PROCESSOR = {"image_processor_type": "NovelImageProcessor"}


@pytest.mark.parametrize(
    ("outputs", "files", "message", "flags"),
    [
        (
            {"y": np.linspace(-2, 2, 512, dtype=np.float32)[None]},
            {},
            r"(?s)FP32 \[1, 512\], from -2 to 2.*--preset image-e.*--preset softmax-c.*--task",
            ["--preset", "image-embedding"],
        ),
        (
            QUERIES,
            {},
            "(?s)softmax.*--preset detr-detection.*sigmoids.*--preset rt-detr-detection",
            ["--preset", "detr-detection"],
        ),
        (
            SIGMOIDS,
            {},
            "--preset softmax-classification",
            ["--set=softmax=false", "--set=multi_label=true", "--preset=softmax-classification"],
        ),
        (TOKENS, {}, "--set pooling=first", ["--set", "pooling=mean"]),
        (LOGITS, {"config": VIT}, "preprocessor_config.json is missing", ["--set", "mean=0.5"]),
        (
            LOGITS,
            {"preprocessor_config": UNKNOWN_PROCESSOR},
            "'Novel'.*--set resize=",
            ["--set", "resize=stretch"],
        ),
        (
            LOGITS,
            {"config": VIT, "preprocessor_config": {"resample": 4}},
            "--set interpolation=bicubic",
            ["--set", "interpolation=bicubic"],
        ),
        (
            {"picture": np.full((1, 3, 64, 64), 0.5, np.float32)},
            {},
            "(?s)known family.*If you know it to be a semantic segmenter",
            ["--task", "unspecified"],
        ),
        (
            {"output0": yolo_head().transpose(0, 2, 1)},
            {},
            "'head'",
            ["--set", "head=v8"],
        ),
    ],
)
def test_a_refusal_names_the_flag_that_settles_it(tmp_path, outputs, files, message, flags):
    beside(tmp_path, **files)
    with pytest.raises(ConfigError, match=message):
        create(tmp_path, outputs)
    assert not (tmp_path / "made").exists()
    create(tmp_path, outputs, *flags)


def test_a_preset_that_the_metadata_contradicts_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="looks like a YOLO detector: its metadata"):
        create(tmp_path, {"y": yolo_head()}, "--preset", "yolo-obb", metadata=ULTRALYTICS)


@pytest.mark.parametrize(
    ("box", "flags", "message"),
    [
        ([32, 32, 3, 2.5], [], "the largest box is 3.0 pixels"),
        ([3, 3, 5, 5], [], "top left corner"),
        ([32, 32, 16, 16], ["--set", "coordinates=normalized"], "outside the picture"),
    ],
)
def test_implausible_boxes_are_refused(tmp_path, box, flags, message):
    head = yolo_head()
    head[0, :4, 5] = box
    with pytest.raises(ConfigError, match=message):
        create(tmp_path, {"y": head}, *flags)


def classifier(path, nodes, constants=(), batch="n"):
    """Its logits are the mean of each channel, after `nodes` have made `y` of them."""
    means = helper.make_node("ReduceMean", ["image"], ["x"], axes=[2, 3], keepdims=0)
    graph = helper.make_graph(
        [means, *nodes, helper.make_node("Sub", ["y", "one"], ["logits"])],
        "classifier",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [batch, 3, 8, 8])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [batch, 3])],
        [numpy_helper.from_array(np.float32([1] * 3), "one"), *constants],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("batch", ["n", 4])
def test_a_network_whose_answer_depends_on_its_batch_takes_one_image(tmp_path, batch):
    axis = [numpy_helper.from_array(np.array(0), "axis")]
    file = classifier(
        tmp_path / "n.onnx", [helper.make_node("CumSum", ["x", "axis"], ["y"])], axis, batch
    )
    made = new(tmp_path / "made", "--onnx", file)
    assert ModelFolder.read(made / "ensemble").config["max_batch_size"] == 1


def test_a_batch_that_the_trial_cannot_check_is_not_trusted(tmp_path):
    nothing = {"output0": np.zeros((1, 300, 6), np.float32)}
    metadata = ULTRALYTICS | {"args": "{'nms': True}"}
    made = create(tmp_path, nothing, shape=("n", 3, 64, 64), metadata=metadata)
    assert ModelFolder.read(made / "ensemble").config["max_batch_size"] == 1


def test_weights_in_files_of_any_name(tmp_path):
    scale = numpy_helper.from_array(np.float32([-9, -9, 9]), "scale")
    file = classifier(
        tmp_path / "n.onnx", [helper.make_node("Mul", ["x", "scale"], ["y"])], [scale]
    )
    model = onnx.load(file)
    (tmp_path / "parts").mkdir()
    for tensor, name in zip(model.graph.initializer, ["a b", "parts/w"], strict=True):
        onnx.external_data_helper.set_external_data(tensor, name)
    onnx.save(model, file)
    (tmp_path / "unrelated.data").write_text("left behind")
    version = new(tmp_path / "made", "--onnx", file) / "infer" / "1"
    copied = {str(p.relative_to(version)) for p in version.rglob("*") if p.is_file()}
    assert copied == {"model.onnx", "a b", "parts/w"}
    assert len(answer(tmp_path / "made").scores) == 1


def test_an_input_that_does_not_follow_from_the_image_is_refused(tmp_path):
    model = onnx.load(constant_network(tmp_path / "n.onnx", LOGITS))
    model.graph.input.append(helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, 7]))
    onnx.save(model, tmp_path / "n.onnx")
    with pytest.raises(ConfigError, match=r"'input_ids'.*only pixel_mask or orig_target_sizes"):
        new(tmp_path / "made", "--onnx", tmp_path / "n.onnx")


def recorded(tmp_path, name, *flags, labels=None, **changes):
    """`new` on a stand-in for a real export, with some of its recording changed."""
    onnx_file = write_export(dataclasses.replace(Recording.load(name), **changes), tmp_path)
    if labels:
        (tmp_path / "own.txt").write_text("".join(f"class {'x' * i}\n" for i in range(labels)))
        flags += ("--labels", tmp_path / "own.txt")
    return new(tmp_path / "made", "--onnx", onnx_file, *flags)


@pytest.mark.parametrize(
    ("name", "labels", "changes", "message"),
    [
        ("hf-rtdetr", 2, {}, "has 2 labels, but the network has 3"),
        ("hf-rtdetr", 2, {"side_files": {}}, "known family"),
        ("yolo-detect", 2, {"metadata": {}}, "has 2 labels, but the network has 3"),
        ("yolo-nms", 4, {}, "has 4 labels, but the network has 3"),
        ("yolo-pose", 2, {}, "has 2 labels, but the network has 1"),
        ("yolox-random-decoded", 4, {}, "several ways"),
    ],
)
def test_a_wrong_count_of_labels_never_changes_the_reading(
    tmp_path, name, labels, changes, message
):
    with pytest.raises(ConfigError, match=message):
        recorded(tmp_path, name, labels=labels, **changes)


@pytest.mark.parametrize(
    ("name", "labels", "changes", "setting"),
    [
        ("hf-rtdetr", 3, {}, ("activation", "sigmoid")),
        ("hf-detr-mask", 91, {"side_files": {}}, ("activation", "softmax")),
        ("deepstream", None, {}, ("head", "before_nms")),
        ("yolo-detect", None, {"metadata": {}}, ("head", "v8")),
        ("yolo-nms-free", None, {"metadata": {}}, ("head", "end_to_end")),
        ("yolo-rtdetr", None, {"metadata": {}}, ("head", "rt_detr")),
        ("yolo-pose", None, {"metadata": {}}, ("keypoint_size", "3")),
    ],
)
def test_a_file_that_says_less_is_told_by_its_values(tmp_path, name, labels, changes, setting):
    assert (
        setting in parameters(recorded(tmp_path, name, labels=labels, **changes) / "post").items()
    )


@pytest.mark.parametrize(
    "keys",
    [
        VIT | {"id2label": dict(enumerate("abcd"))},
        {"architectures": ["SegformerForSemanticSegmentation"]},
        {"num_classes": 9, "pretrained_cfg": {"input_size": [3, 8, 8], "mean": [9], "std": [9]}},
    ],
)
def test_another_networks_side_files_are_not_used(tmp_path, keys):
    beside(tmp_path, config=keys, preprocessor_config={"image_mean": [9]})
    assert '0.406" } }  # assumed' in (create(tmp_path, LOGITS) / "pre/config.pbtxt").read_text()


def test_the_activation_follows_the_values_and_not_the_outputs_name(tmp_path):
    beside(tmp_path, config=VIT, preprocessor_config={"size": 64})
    assert answer(create(tmp_path, {"logits": np.float32([[0.25, 0.75]])})).scores == [0.75]
    beside(tmp_path, config=VIT | {"problem_type": "multi_label_classification"})
    file = constant_network(tmp_path / "renamed.onnx", {"y": LOGITS["logits"]})
    assert answer(new(tmp_path / "second", "--onnx", file)).match_count == 2


def test_another_way_to_resize_drops_what_only_the_old_one_used(tmp_path, capsys):
    with pytest.raises(ConfigError, match="pad_value does nothing with resize=stretch"):
        create(tmp_path, LOGITS, "--set", "resize=stretch", "--set", "pad_value=0")
    made = create(tmp_path, LOGITS, "--set", "resize=stretch")
    printed = capsys.readouterr().out
    assert "crop_fraction" not in printed + (made / "pre/config.pbtxt").read_text()


def test_a_graph_that_ends_in_sigmoid_has_independent_scores_though_they_sum_to_one(tmp_path):
    model = onnx.load(constant_network(tmp_path / "n.onnx", {"scores": np.float32([[-1, 1]])}))
    model.graph.node[0].op_type, model.graph.node[0].output[0] = "Sigmoid", "squashed"
    model.graph.node.append(helper.make_node("Flatten", ["squashed"], ["scores"]))
    onnx.save(model, tmp_path / "n.onnx")
    found = answer(new(tmp_path / "made", "--onnx", tmp_path / "n.onnx"), confidence=0.2)
    assert found.match_count == 2
    assert found.scores.tolist() == pytest.approx([0.731, 0.269], abs=1e-3)


@pytest.mark.parametrize("parent", [[], [{"id": 0, "name": "pets", "supercategory": "none"}]])
@pytest.mark.parametrize(
    ("names", "flags"),
    [(("labels", "dets"), []), (("logits", "boxes"), ["--preset=detr-detection"])],
)
def test_ids_from_one_are_refused_where_a_spare_logit_hides_the_shift(
    tmp_path, parent, names, flags
):
    outputs = dict(zip(names, [np.float32([[[9, -9, -9, -9]]]), QUERIES["boxes"]], strict=True))
    classes = [{"id": i + 1, "name": name, "supercategory": "pets"} for i, name in enumerate("abc")]
    beside(tmp_path, coco={"categories": parent + classes})
    with pytest.raises(ConfigError, match=r"'a' may be the network's column 0 or 1.*--labels"):
        create(tmp_path, outputs, *flags, "--labels", tmp_path / "coco.json")
    for text, name in (("a\nb\nc", "a"), ("unused\na\nb\nc", "unused")):
        (tmp_path / "names.txt").write_text(text)
        made = create(tmp_path, outputs, *flags, "--labels", tmp_path / "names.txt")
        assert answer(made).labels.tolist() == [name]
        shutil.rmtree(made)


DETR = {"architectures": ["DetrForObjectDetection"], "id2label": {"0": "a", "1": "b"}}
PADDING = {
    "image_processor_type": "DetrImageProcessor",
    "do_pad": True,
    "pad_size": {"height": 640, "width": 640},
}


@pytest.mark.parametrize(
    "size", [{"shortest_edge": 640, "longest_edge": 640}, {"max_height": 640, "max_width": 640}]
)
def test_a_processor_that_pads(tmp_path, size):
    beside(tmp_path, config=DETR, preprocessor_config=PADDING | {"size": size})
    outputs = QUERIES | {"boxes": np.float32([[[0.5, 0.25, 0.5, 0.25]]])}
    made = create(tmp_path, outputs, shape=(1, 3, 640, 640))
    with load_model(made / "ensemble") as model:
        (found,) = parse_document(model.predict(np.zeros((640, 1280, 3), np.uint8)))
    assert found.xyxy.tolist() == [[320, 160, 960, 480]]
    assert parameters(made / "pre")["pad_value"] == "124,116,104"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"size": {"shortest_edge": 480, "longest_edge": 640}}, "pad_size"),
        ({"pad_size": None, "size_divisor": 32}, "size_divisor"),
        ({"pad_size": None, "do_flip_channel_order": True}, "do_flip_channel_order"),
    ],
)
def test_a_key_that_changes_pixels_and_is_not_understood_is_refused(tmp_path, keys, message):
    beside(tmp_path, config=DETR, preprocessor_config=PADDING | keys)
    with pytest.raises(ConfigError, match=f"{message}.*--example"):
        create(tmp_path, QUERIES)


def test_a_threshold_works_on_several_channels(tmp_path):
    maps = np.zeros((1, 3, 64, 64), np.float32)
    maps[0, 0, :16], maps[0, 2, 16:] = 0.9, 0.4
    flags = ["--preset=semantic-segmentation", "--set=threshold=0.5"]
    found = answer(create(tmp_path, {"maps": maps}, *flags))
    assert found.labels.tolist() == ["0"]
    assert found.mask(0, (512, 512)).mean() == pytest.approx(0.25, abs=0.01)
