"""`new --device gpu`: a front model, and a network that asks for a GPU."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image

from tests.new.creating import create, faults, new, parameters
from tests.new.test_configured_network import PLAN, files, write_plan
from tests.new.test_one_model import edit
from tests.support.data import DATA, PHOTOS, ROOT, blocks
from tests.support.echo import labels_in, pixels, write_front_model
from tests.support.models import command, config, write_model
from tests.support.networks import constant_network, yolo_head
from tests.support.processes import wait_until
from tests.support.sides import Sides, caught
from tests.support.weights import detector, update
from triton_python_model._cli import main
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model._local.server.mirror import Mirror
from triton_python_model._local.server.process import Server, ServerError
from triton_python_model.backend.onnx_session import usable_cores
from triton_python_model.client import TritonRemoteModel
from triton_python_model.client.predictor import Predictor
from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.formats import parse_document
from triton_python_model.testing import assert_documents_close, load_model

COFFEE, GPU = PHOTOS / "coffee.jpg", "--device=gpu"
HOOKS = """
import numpy as np
from triton_python_model import Embedding, Parameter, PostEmbeddingModel, PreImageModel

class Pre(PreImageModel):
    level = Parameter(int, 1)

    def prepare(self, image):
        pixels, geometry = super().prepare(image)
        return np.full_like(pixels, self.level), geometry

class TritonPythonModel(PostEmbeddingModel):
    preprocessor = Pre
    gain = Parameter(float, 1)

    def post_process_per_image(self, inputs, context):
        return Embedding(vector=[inputs[0][0] * self.gain, *context.geometry.image_size])
"""


def config_of(folder):
    return ModelFolder.read(folder).config


def mean_network(file, batch):
    graph = f"mean (float[{batch},3,8,8] x) => (float[{batch}] y) "
    graph += "{ y = ReduceMean<axes=[1,2,3], keepdims=0>(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), file)
    return file


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("front")
    file = constant_network(folder / "yolo.onnx", {"output0": yolo_head()}, shape=("n", 3, 64, 64))
    made = new(folder / "made", "--onnx", file, "--name=find", GPU)
    for batch in (1, 3):
        flags = [f"--name=mean{batch}", "--task=embedding", "--set=divide_by=1", GPU]
        new(made, "--onnx", mean_network(folder / "mean.onnx", batch), *flags)
        (made / f"mean{batch}/1/model.py").write_text(HOOKS)
        edit(made / f"mean{batch}/config.pbtxt", f"count: {2 * min(usable_cores(), 8)}", "count: 1")
    new(made, "--tiled=find", "--name=tiled")
    new(made, "--cascade", "find", "mean1", "--name=cascade")
    return made


def test_both_batch_and_only_the_network_asks_for_a_gpu(repository):
    front, network = config_of(repository / "find"), config_of(repository / "find_infer")
    assert ["dynamic_batching" in front, "dynamic_batching" in network] == [True, True]
    assert [front["max_batch_size"], network["max_batch_size"]] == [8, 8]
    ((ours,), (its,)) = front["instance_group"], network["instance_group"]
    assert (ours["kind"], ours["count"]) == ("KIND_CPU", 2 * min(usable_cores(), 8))
    assert its["kind"] == "KIND_GPU"
    assert "[cpu]" not in (repository / "Dockerfile").read_text()
    assert faults(repository) == []


@pytest.mark.parametrize("model", ["mean1", "mean3"])
def test_the_users_hooks_run_round_a_freed_or_a_fixed_batch(side, model):
    images = [Image.new("RGB", size) for size in ((30, 20), (5, 9))]
    document = side[model].predict(images, parameters={"level": 3, "gain": 2})
    assert [r.vector.tolist() for r in parse_document(document)] == [[6, 20, 30], [6, 9, 5]]


def test_pipelines_call_it(side, repository):
    assert parameters(repository / "tiled")["tile_size"] == "64,64"
    alone, tiled, nested = (
        parse_document(side[name].predict(Image.new("RGB", (64, 64))))[0]
        for name in ("find", "tiled", "cascade")
    )
    assert tiled.xyxy.tolist() == alone.xyxy.tolist() == nested.xyxy.tolist() == [[16, 24, 48, 40]]
    assert nested.attributes["mean1"][0].vector.tolist() == [1, 16, 32]


def test_a_pipeline_with_no_networks_of_its_own_takes_no_device(repository):
    with pytest.raises(InvalidInputError, match="--device is for networks"):
        new(repository, "--tiled=find", "--name=more", GPU)


@pytest.mark.server
def test_serve_says_that_it_runs_the_network_on_the_cpu_and_changes_no_file(tmp_path):
    made, lines = create(tmp_path, {"output0": yolo_head()}, GPU), []
    before = (made / "infer/config.pbtxt").read_bytes()
    with Sides(made, on_log=lambda *line: lines.append(line)) as sides:
        assert sides.named("http")["ensemble"].predict(COFFEE) == (
            sides.named("fake")["ensemble"].predict(COFFEE)
        )
    assert ("W", "infer asks for a GPU, but this server runs it on the CPU.") in lines
    assert (made / "infer/config.pbtxt").read_bytes() == before


@pytest.mark.server
@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine may have a GPU")
def test_triton_itself_refuses_it_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(Mirror, "_must_move", lambda *_: False)
    made = create(tmp_path, {"output0": yolo_head()}, GPU)
    with pytest.raises(ServerError, match="KIND_GPU but no GPUs are available"), Server(made):
        pass


@pytest.mark.server
def test_a_caller_who_has_left_is_skipped(tmp_path):
    made = write_front_model(tmp_path / "models", "dynamic_batching {}")
    hook, log = made / "ensemble/1/model.py", tmp_path / "log"
    noted = f"open({str(log)!r}, 'a').write(context.request_id)"
    edit(hook, "        time.sleep(float(", f"        {noted}\n        time.sleep(float(")
    with Sides(made) as sides, ThreadPoolExecutor() as pool:
        model = Predictor(sides.named("grpc")["ensemble"]._connection)
        slow = pool.submit(model.predict, pixels(1), parameters={"sleep": 2}, request_id="a")
        wait_until(lambda: log.exists() and log.read_text())
        url = sides.named("grpc").url("ensemble")
        with TritonRemoteModel(url, timeout=0.5, retries=0) as impatient:
            left = caught(Predictor(impatient._connection).predict, pixels(2), request_id="b")
        assert "deadline" in str(left).lower()
        assert labels_in(model.predict(pixels(3), request_id="c")) == ["3"]
        assert labels_in(slow.result()) == ["1"]
    assert log.read_text() == "ac"


@pytest.mark.parametrize("side", ["fake", pytest.param("grpc", marks=pytest.mark.server)])
def test_without_its_network_it_is_unavailable(side, tmp_path):
    made = write_front_model(tmp_path)
    shutil.rmtree(made / "infer")
    assert "it calls 'infer', but there is no such model" in str(faults(made))
    with Sides(made) as sides:
        error = caught(sides.named(side)["ensemble"].predict, pixels(1))
    assert (error.code, "model 'infer' failed" in str(error)) == ("UNAVAILABLE", True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x:UINT8", "y:UINT8", "bls_inputs does not fit infer, whose inputs are x:UINT8:-1x4x4x3"),
        ("pixels:UINT8", "pixels:FP32", "bls_outputs does not fit infer"),
        ("pixels:UINT8:-1x", "pixels:UINT8:", "bls_outputs does not fit infer"),
        ("x:UINT8:-1x4x4x3", "x", "cannot read the tensor 'x'. Write it as x:FP32:-1x3x224x224"),
        ("max_batch_size: 4", "max_batch_size: 5", "infer takes batches of 4"),
        ('"bls_network"', '"BLS-Network"', "the parameter must be spelled exactly bls_network"),
        ('"infer"', '"ensemble"', "must name the network's model, and not this one"),
    ],
)
def test_check_holds_it_to_its_networks_config(old, new, message, tmp_path):
    made = write_front_model(tmp_path)
    assert faults(made) == []
    edit(made / "ensemble/config.pbtxt", old, new)
    (fault,) = faults(made)
    assert message in fault.message


def test_run_dumps_what_the_network_saw_and_knows_its_weights(tmp_path):
    made = create(tmp_path, {"output0": yolo_head()}, GPU)
    run = ["run", str(made), str(COFFEE), "--output", str(tmp_path / "out.jsonl")]
    assert main([*run, "--dump", str(tmp_path / "inside")]) == 0
    assert Image.open(tmp_path / "inside/coffee.jpg.dump/ensemble.input.png").size == (64, 64)
    model = onnx.load(made / "infer/1/model.onnx")
    model.doc_string = "Other weights."
    onnx.save(model, made / "infer/1/model.onnx")
    assert "set of files" in command(*run, "--resume").stderr


@pytest.fixture
def plan(tmp_path):
    return write_plan(tmp_path) / "config.pbtxt"


@pytest.mark.parametrize("side", ["fake", pytest.param("grpc", marks=pytest.mark.server)])
@pytest.mark.parametrize("kind", ["FP32", "FP16"])
def test_it_feeds_a_plan_its_own_type(kind, side, plan, tmp_path):
    plan.write_text(PLAN.replace("FP16", kind).replace("size: 4", "size: 32"))
    made = new(tmp_path / "made", "--config", plan, GPU)
    network = config_of(made / "infer")
    assert (network["instance_group"][0]["kind"], "dynamic_batching" in network) == (
        "KIND_GPU",
        True,
    )
    assert (network["max_batch_size"], config_of(made / "ensemble")["max_batch_size"]) == (32, 8)
    assert "# The model's name, too." in (made / "infer/config.pbtxt").read_text()
    assert [fault.level for fault in faults(made)] == ["warning"]
    assert "only Python, ONNX and ensemble" in command("run", made, COFFEE).stderr

    # ONNX stands in for TensorRT, which the wheel's server lacks.
    head = yolo_head().astype(f"float{kind[2:]}")
    file = made / "infer/1/model.onnx"
    model = onnx.load(
        constant_network(file, {"output0": head}, name="yolo", shape=("n", 3, 64, 64))
    )
    model.graph.input[0].type.tensor_type.elem_type = model.graph.initializer[0].data_type
    onnx.save(model, file)
    edit(made / "infer/config.pbtxt", "tensorrt_plan", "onnxruntime_onnx")
    with Sides(made) as sides:
        found = parse_document(
            sides.named(side)["ensemble"].predict([PHOTOS / "astronaut.jpg"] * 9)
        )
    assert [result.xyxy.tolist() for result in found] == [[[128, 192, 384, 320]]] * 9


def test_a_new_plan_goes_in_and_out(plan, tmp_path):
    made = new(tmp_path / "made", "--config", plan, GPU)
    plan.write_text(PLAN.replace("FP16", "FP32").replace("size: 4", "size: 2"))
    update(made, "--config", plan)
    front = parameters(made / "ensemble")
    assert (front["bls_network"], front["bls_inputs"]) == ("infer_v2", "yolo:FP32:-1x3x64x64")
    assert config_of(made / "ensemble")["max_batch_size"] == 2
    assert ModelFolder.read(made / "infer_v2").asks_for_a_gpu and not (made / "infer").exists()
    update(made, "--to-version=1")
    assert parameters(made / "ensemble")["bls_inputs"] == "yolo:FP16:-1x3x64x64"


def test_a_plan_in_the_repository_is_left_as_it_is(plan, capsys):
    before = files(plan.parent)
    new(plan.parents[1], "--config", plan, GPU)
    assert files(plan.parent) == before
    assert parameters(plan.parents[1] / "ensemble")["bls_network"] == "yolo"
    assert "add dynamic_batching {} to" in capsys.readouterr().out


@pytest.mark.parametrize(("more", "into"), [("instance_group { kind: KIND_CPU }", "a"), ("", "b")])
def test_a_config_that_would_run_on_the_cpu_is_refused(more, into, tmp_path):
    tensors = {"x": ("FP32", [3, 64, 64])}, {"y": ("FP32", [6, 84])}
    own = write_model(tmp_path / "b/net", config(*tensors, first='backend: "pytorch"', more=more))
    with pytest.raises(ConfigError, match="lets the network run on the CPU"):
        new(tmp_path / into, "--config", own / "config.pbtxt", "--preset=yolo-detection", GPU)


@pytest.mark.data
@pytest.mark.parametrize("name", ["yolox_nano", "nanodet_m_320", "yunet_n_640_640"])
@pytest.mark.few("yolox_nano")
def test_a_trained_network_gives_the_defaults_answers_with_its_batch_freed(name, tmp_path):
    file, photos = DATA / f"models/{name}.onnx", sorted(PHOTOS.glob("*.jpg"))[:8]
    made = new(tmp_path / "made", "--onnx", file, "--name=plain")
    new(made, "--onnx", file, "--name=front", GPU)
    assert [config_of(made / model)["max_batch_size"] for model in ("plain", "front")] == [1, 8]
    with load_model(made / "plain") as plain, load_model(made / "front") as front:
        expected = plain.predict(photos)
        assert np.any([len(result) for result in parse_document(expected)])
        assert_documents_close(front.predict(photos), expected, pixels=0.001, tolerance=1e-6)


@pytest.mark.parametrize("side", ["fake", pytest.param("grpc", marks=pytest.mark.server)])
def test_the_manuals_lines_for_tensorrt_parse_and_are_ignored_on_a_cpu(side, tmp_path):
    page = (ROOT / "docs/repository.md").read_text(encoding="utf-8")
    (lines,) = [code for _, code in blocks(page) if "precision_mode" in code]
    made = create(tmp_path, {"output0": yolo_head()}, GPU)
    with load_model(made / "ensemble") as model:
        before = model.predict(COFFEE)
    edit(made / "infer/config.pbtxt", "instance_group", f"{lines}\ninstance_group")
    assert faults(made) == []
    with Sides(made) as sides:
        assert sides.named(side)["ensemble"].predict(COFFEE) == before


@pytest.mark.parametrize("layout", [GPU, "--uint8"])
def test_a_network_that_cannot_be_edited_takes_an_edited_ones_place(layout, tmp_path):
    file = detector(tmp_path / "net.onnx", ["cat", "dog", "owl", "hen"])
    made = new(tmp_path / "made", "--onnx", file, layout, "--set=mean=0.5")
    plain = new(tmp_path / "plain", "--onnx", file, "--set=mean=0.5")
    update(made, "--config", plain / "infer/config.pbtxt", "--labels", plain / "post/labels.txt")
    pre = parameters(made / ("ensemble" if layout == GPU else "pre_v2"))
    assert (pre["mean"], pre.get("divide_by", "255"), "best_class_of" in pre) == (
        "0.5",
        "255",
        False,
    )
    with load_model(made / "ensemble") as ours, load_model(plain / "ensemble") as expected:
        assert ours.predict(COFFEE) == expected.predict(COFFEE)


@pytest.mark.parametrize(("flags", "folder"), [([], "post"), ([GPU], "ensemble")])
def test_a_plan_gets_a_hook_to_fill_in(flags, folder, plan, tmp_path):
    made = new(tmp_path / "made", "--config", plan, "--task=detection", *flags)
    assert '# inputs["output0"] is FP16 [6, 84]' in (made / folder / "1/model.py").read_text()


def test_the_networks_name_is_not_for_set(plan, tmp_path):
    with pytest.raises(ConfigError, match="bls_network follows from the network"):
        new(tmp_path / "made", "--config", plan, GPU, "--set=bls_network=other")
