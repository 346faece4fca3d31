"""A quick photo pipeline whose answer shows which image it got."""

import numpy as np

from tests.support.models import GEOMETRY, IMAGE, JSON, config, encoded, ensemble, write_model

PRE = "from triton_python_model.preprocess import PreImageModel as TritonPythonModel"
POST = """
import os
import time

from triton_python_model.task.detection import Detections, PostDetectionModel

print("noise at import")

class TritonPythonModel(PostDetectionModel):
    def post_process_per_image(self, inputs, context):
        if context.parameters.get("noisy"):
            os.write(1, b"noise from below Python\\n")
        time.sleep(float(context.parameters.get("sleep", 0)))
        time.sleep(0.1 * os.path.exists(context.parameters.get("slow_while", "")))
        height, width = context.geometry.image_size
        red = self.labels.name(int(inputs["pixels"][0, 0, 0]))
        label = context.parameters.get("x_prefix", "") + red
        return Detections(xyxy=[[0, 0, width, height]], scores=[1], labels=[label])
"""


def write_pipeline(root, more=""):
    """Its `ensemble` gives a box round the image, labelled with the image's red value."""
    between = {"pixels": ("UINT8", [4, 4, 3])} | GEOMETRY
    wires = {name: name for name in between}
    write_model(root / "pre", config(IMAGE, between, batch=4, more=more), PRE)
    write_model(root / "post", config(between, batch=4, more=more), POST)
    steps = ("pre", {"image": "image"}, wires), ("post", wires, {"task_output": "task_output"})
    write_model(root / "ensemble", ensemble(IMAGE, JSON, *steps, batch=4))
    return root


def write_one_model(root, more=""):
    """The same `ensemble` as `--device cpu` lays it out, round a network that changes nothing."""
    text = config(IMAGE, batch=4, more=more, in_process_network="model.onnx")
    write_network(write_model(root / "ensemble", text, POST) / "1/model.onnx")
    return root


def write_front_model(root, more=""):
    """The same `ensemble` as `--device gpu` lays it out."""
    tensors = {"bls_inputs": "x:UINT8:-1x4x4x3", "bls_outputs": "pixels:UINT8:-1x4x4x3"}
    text = config(IMAGE, batch=4, more=more, bls_network="infer", threads=1, **tensors)
    write_model(root / "ensemble", text, POST)
    write_infer(root, "dynamic_batching {}")
    return root


def write_infer(root, more=""):
    tensor, first = ("UINT8", [4, 4, 3]), 'backend: "onnxruntime"'
    text = config({"x": tensor}, {"pixels": tensor}, batch=4, first=first, more=more)
    write_network(write_model(root / "infer", text) / "1/model.onnx")


def write_network(file, operator="Identity"):
    import onnx.parser

    graph = f"echo (uint8[n,4,4,3] x) => (uint8[n,4,4,3] pixels) {{ pixels = {operator}(x) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {graph}'), file)


def pixels(red, size=(6, 8)):
    return np.full((*size, 3), (red, 0, 0), np.uint8)


def write_images(folder, count):
    folder.mkdir(parents=True)
    for index in range(count):
        (folder / f"{index:05}.png").write_bytes(encoded(pixels(index % 256)))
    return folder


def labels_in(document):
    return [entry["detection"]["objects"][0]["category"] for entry in document["task_outputs"]]
