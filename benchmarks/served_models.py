"""The repositories that `served` measures: ours as `new` writes them, and peers written by hand."""

from __future__ import annotations

import contextlib
import io
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import scenes
from tests.support.models import IMAGE, JSON, config, ensemble, write_model
from triton_python_model import _cli as cli
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model.backend.config import ModelConfig
from triton_python_model.backend.onnx_session import open_session

BY_HAND = f"""
import sys
import numpy as np
import triton_python_backend_utils as utils
sys.path.append({str(Path(__file__).parents[1])!r})
from benchmarks import by_hand, families_by_hand
from triton_python_model.backend.loading import keep_freed_memory
from triton_python_model.backend.onnx_session import open_session
keep_freed_memory()

class TritonPythonModel:
    def execute(self, requests):
        return [utils.InferenceResponse([utils.Tensor(*pair) for pair in answer(request)])
                for request in requests]

def given(request, name):
    return utils.get_input_tensor_by_name(request, name).as_numpy()
"""
PRE = """
letterbox = {letterbox}
def answer(request):
    pixels, geometry = letterbox(given(request, "image").item())
    return ("pixels", pixels[None]), ("geometry", geometry[None])
"""
POST = """
def answer(request):
    document = {decoder}(*(given(request, name)[0] for name in {names}))
    return [("task_output", np.array([[document]], object))]
"""
ONE_MODEL = """
letterbox, session = {letterbox}, open_session({file!r}, threads={threads})
name = session.get_inputs()[0].name
def answer(request):
    pixels, geometry = letterbox(given(request, "image").item())
    tensors = [tensor[0] for tensor in session.run(None, {{name: pixels[None]}})]
    return [("task_output", np.array([[{decoder}(*tensors, geometry)]], object))]
"""
FRONT = """
pixels = np.empty((8, 640, 640, 3), np.uint8)
rows = [by_hand.Letterbox(np.uint8, row) for row in pixels]

class TritonPythonModel:
    def execute(self, requests):
        files = [given(request, "image").item() for request in requests]
        geometries = [letterbox(file)[1] for letterbox, file in zip(rows, files)]
        call = utils.InferenceRequest(
            model_name="gpu_infer",
            inputs=[utils.Tensor("images_uint8", pixels[: len(requests)])],
            requested_output_names=["output0"],
        )
        heads = call.exec().output_tensors()[0].as_numpy()
        documents = map(by_hand.best_class, heads, geometries)
        tensors = [utils.Tensor("task_output", np.array([[text]], object)) for text in documents]
        return [utils.InferenceResponse([tensor]) for tensor in tensors]
"""
LIKE_A_GPU = """
import time
import numpy as np
import triton_python_backend_utils as utils

class TritonPythonModel:
    heads = np.repeat(np.load({file!r}), 8, axis=0)

    def execute(self, requests):
        time.sleep(0.005)
        rows = [self.heads[: request.inputs()[0].shape()[0]] for request in requests]
        return [utils.InferenceResponse([utils.Tensor("output0", heads)]) for heads in rows]
"""
IDENTITY = """
import triton_python_backend_utils as utils

class TritonPythonModel:
    def execute(self, requests):
        inputs = [utils.get_input_tensor_by_name(request, "x") for request in requests]
        return [utils.InferenceResponse([utils.Tensor("y", x.as_numpy())]) for x in inputs]
"""
ONE_BOX = """
import numpy as np
from triton_python_model.task.detection import PostDetectionModel

class TritonPythonModel(PostDetectionModel):
    def post_process_per_image(self, inputs):
        return inputs[0], np.array(["dog"])
"""
METRICS_SWITCH = """
class TritonPythonModel(TritonPythonModel):
    def execute(self, requests):
        metrics = vars(self).setdefault("metrics", self._triton_loop.metrics)
        self._triton_loop.metrics = metrics if requests[0].request_id() == "on" else None
        return super().execute(requests)
"""
GEOMETRY, BOX = {"geometry": ("FP32", [8])}, {"x": ("FP32", [1, 5])}


def constant_yolo(file: Path) -> Path:
    """A fixed head, plus a trace of one pixel, so that ONNX Runtime cannot fold any edit away."""
    constants = {
        "fixed": scenes.yolo_head(20, 10, faint=3800)[None],
        "little": np.float32(1e-7),
        "start": np.int64([0, 0, 0, 0]),
        "end": np.int64([8, 1, 1, 1]),
        "shape": np.int64([1, 1, 1]),
    }
    nodes = [
        helper.make_node("Slice", ["images", "start", "end"], ["corner"]),
        helper.make_node("Reshape", ["corner", "shape"], ["pixel"]),
        helper.make_node("Mul", ["pixel", "little"], ["trace"]),
        helper.make_node("Add", ["fixed", "trace"], ["output0"]),
    ]
    image, head = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("images", (1, 3, 640, 640)), ("output0", (1, 84, 8400)))
    )
    weights = [numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items()]
    graph = helper.make_graph(nodes, "yolo", image, head, weights)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), file
    )
    return file


def write_ours(root: Path, file: Path, *flags: str) -> None:
    """`default`, `cpu` and `gpu`."""
    for name in ("default", "cpu", "gpu"):
        device = [] if name == "default" else ["--device", name]
        with contextlib.redirect_stdout(io.StringIO()):
            assert not cli.main(
                ["new", str(root), "--onnx", str(file), "--name", name, "--assume", *device, *flags]
            )


def add_metrics_switch(root: Path) -> None:
    """Two processes differ by more than metrics cost. So the same ones serve both ways."""
    for name in ("default_pre", "default_post", "cpu"):
        with (root / name / "1/model.py").open("a") as code:
            code.write(METRICS_SWITCH)


def remove_warm_up(root: Path) -> None:
    for file in root.glob("*/config.pbtxt"):
        text = re.sub(r"(?ms)^model_warmup \{.*?^\}", "", file.read_text())
        file.write_text(re.sub(r'(?s)("warm_up_at_load".*?)"true"', r'\1"false"', text))


def write_peer_ensemble(root: Path, name: str, network: str, letterbox: str, decoder: str) -> None:
    """Round the very network of one of our ensembles."""
    stated = ModelConfig.from_dict(ModelFolder.read(root / network).config)
    (image,) = stated.inputs.values()
    pixels = {"pixels": (image.data_type.removeprefix("TYPE_"), list(image.dims[1:]))}
    heads = {name: ("FP32", list(spec.dims[1:])) for name, spec in stated.outputs.items()}
    wires = {name: name for name in heads}
    pre = PRE.format(letterbox=letterbox)
    post = POST.format(decoder=decoder, names=[*heads, "geometry"])
    write_model(root / f"{name}_pre", config(IMAGE, pixels | GEOMETRY, batch=1), BY_HAND + pre)
    write_model(root / f"{name}_post", config(heads | GEOMETRY, batch=1), BY_HAND + post)
    steps = (
        (f"{name}_pre", {"image": "image"}, {"pixels": "pixels", "geometry": "geometry"}),
        (network, {image.name: "pixels"}, wires),
        (f"{name}_post", wires | {"geometry": "geometry"}, {"task_output": "task_output"}),
    )
    write_model(root / name, ensemble(IMAGE, JSON, *steps, batch=1))


def write_peer_model(root: Path, name: str, letterbox: str, decoder: str, cores: int) -> None:
    """With the instances and the threads of our `cpu`."""
    count = ModelFolder.read(root / "cpu").config["instance_group"][0]["count"]
    file = str(root / "cpu/1/model.onnx")
    code = ONE_MODEL.format(letterbox=letterbox, decoder=decoder, file=file, threads=cores // count)
    instances = f"instance_group {{ count: {count} }}"
    write_model(root / name, config(IMAGE, batch=1, more=instances), BY_HAND + code)


def write_peer_front(root: Path, name: str) -> None:
    """Before the network of our `gpu`, and with as many instances."""
    count = ModelFolder.read(root / "gpu").config["instance_group"][0]["count"]
    scheduling = f"dynamic_batching {{}}\ninstance_group {{ count: {count} }}"
    write_model(root / name, config(IMAGE, batch=8, more=scheduling), BY_HAND + FRONT)


def imitate_a_gpu(network: Path) -> None:
    """In place of `constant_yolo`, one instance that takes 5 ms for any batch, and no CPU."""
    session = open_session(network / "1/model.onnx")
    (head,) = session.run(None, {"images_uint8": np.zeros((1, 640, 640, 3), np.uint8)})
    shutil.rmtree(network)
    tensors = {"images_uint8": ("UINT8", [640, 640, 3])}, {"output0": ("FP32", [*head.shape[1:]])}
    code = LIKE_A_GPU.format(file=str(network / "head.npy"))
    write_model(network, config(*tensors, batch=8, more="dynamic_batching {}"), code)
    np.save(network / "head.npy", head)


def write_one_box(root: Path) -> None:
    write_model(root / "identity", config(BOX, {"y": BOX["x"]}), IDENTITY)
    write_model(root / "one_box", config(BOX), ONE_BOX)
