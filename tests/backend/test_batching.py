"""Requests that Triton hands over together share the network, and nothing else."""

import dataclasses
import gc
import weakref

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.support.models import GEOMETRY, IMAGE, config, encoded, waits_for, write_model
from triton_python_model import (
    Embedding,
    Parameter,
    PostDetectionModel,
    PostEmbeddingModel,
    PostUnspecifiedModel,
)
from triton_python_model._tensors import object_array
from triton_python_model.errors import InferenceError, InvalidInputError
from triton_python_model.formats import parse_document
from triton_python_model.testing import load_model, make_request

# For each image: its brightest level, and how many images shared the call. Level 9 and above is
# an index beyond the table, and fails the whole call.
NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
count (float[n, 3, h, w] x) => (float[n] level, int64[n] shared)
<float[9] table = {0, 1, 2, 3, 4, 5, 6, 7, 8}>
{
    brightest = ReduceMax<axes = [1, 2, 3], keepdims = 0>(x)
    index = Cast<to = 7>(brightest)
    level = Gather(table, index)
    rows = Shape<end = 1>(x)
    shared = Expand(rows, rows)
}
"""
HOOK = """
from triton_python_model import Detections, Parameter, PostDetectionModel, PreImageModel

class TritonPythonModel(PostDetectionModel):
    confidence = Parameter(float, 0.5, maximum=1)

    def post_process_per_image(self, inputs, context):
        assert self.confidence == context.parameters["confidence"] != 0.125
        self.labels = [context.request_id]
        box = [inputs["level"][0], inputs["shared"][0], 99, 99]
        return Detections(xyxy=[box], scores=[self.confidence], labels=[0])
"""
DIMMING = """
    class preprocessor(PreImageModel):
        divide_by = Parameter(float, 1)
        threads = 2
"""
PRE = "from triton_python_model import PreImageModel as TritonPythonModel"
both_layouts = pytest.mark.parametrize("model", ["one", "front"])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("batching")
    settings = {"in_process_network": "model.onnx", "divide_by": 1, "resize": "none"}
    one = config(IMAGE, more=waits_for(8), **settings)
    for name, code in (("one", HOOK), ("tunable", HOOK + DIMMING)):
        folder = write_model(root / name, one, code)
        onnx.save(onnx.parser.parse_model(NETWORK), folder / "1/model.onnx")
    tensors = {"x": ("FP32", [3, -1, -1])}, {"level": ("FP32", [1]), "shared": ("INT64", [1])}
    text = config(*tensors, first='backend: "onnxruntime"')
    network = write_model(root / "network", text.replace("[1]", "[1] reshape { shape: [] }"))
    onnx.save(onnx.parser.parse_model(NETWORK), network / "1/model.onnx")
    settings = {"bls_network": "network", "divide_by": 1, "resize": "none"}
    settings |= {
        "bls_inputs": "x:FP32:-1x3x-1x-1",
        "bls_outputs": "level:FP32:-1x1,shared:INT64:-1x1",
    }
    write_model(root / "front", config(IMAGE, more=waits_for(8), **settings), HOOK)
    free = {"pixels": ("UINT8", [-1, -1, 3])} | GEOMETRY
    write_model(root / "any_size", config(IMAGE, free, resize="none"), PRE)
    pixels = {"pixels": ("UINT8", [2, 2, 3])} | GEOMETRY
    write_model(root / "pre", config(IMAGE, pixels, more=waits_for(8), threads=2), PRE)
    return root


def call(name, *levels, side=100, **parameters):
    """A level of None is a file that is no image."""
    files = [
        b"no image" if level is None else encoded(np.full((side, side), level, np.uint8))
        for level in levels
    ]
    inputs = {"image": object_array(files, (len(files), 1))}
    return inputs, {"request_id": name, "parameters": parameters}


def seen(answer):
    """A failure's code, or for each image its label, score, level and the size of its batch."""
    if isinstance(answer, InferenceError):
        return answer.code
    results = [parse_document(text)[0] for text in answer["task_output"].flat]
    return [(found.labels[0], found.scores[0], *found.xyxy[0, :2]) for found in results]


@both_layouts
def test_requests_share_one_call_of_the_network_and_each_gets_its_own_answer(side, model):
    calls = [
        call("a", 1, confidence=0.25),
        call("bad value", 2, confidence=7),
        call("b", 3, 4),
        call("bad file", 5, None),
        call("hook fails", 6, confidence=0.125),
        call("c", 7, confidence=0.75),
    ]
    answers = side.together(model, calls)
    assert list(map(seen, answers)) == [
        [("a", 0.25, 1, 5)],
        "INVALID_ARG",
        [("b", 0.5, 3, 5), ("b", 0.5, 4, 5)],
        "INVALID_ARG",
        "INTERNAL",
        [("c", 0.75, 7, 5)],
    ]
    assert "image 1: the file is not" in str(answers[3])


@both_layouts
def test_there_is_a_call_for_each_size(side, model):
    calls = [call(str(level), level, side=100 + (level < 3)) for level in range(8)]
    assert list(map(seen, side.together(model, calls))) == [
        [(str(level), 0.5, level, 3 if level < 3 else 5)] for level in range(8)
    ]


@both_layouts
def test_an_image_that_fails_the_network_fails_only_its_request(side, model):
    calls = [call("a", 1, 2, 3), call("too bright", 4, 200), call("b", 5, 6, 7)]
    first, bad, last = map(seen, side.together(model, calls))
    assert ([row[2] for row in first + last], bad) == ([1, 2, 3, 5, 6, 7], "INTERNAL")


def test_each_request_has_its_own_recipe(side):
    calls = [call(str(divisor), 8, 8, divide_by=divisor) for divisor in (1, 2, 4, 8)]
    assert list(map(seen, side.together("tunable", calls))) == [
        [(str(divisor), 0.5, 8 / divisor, 8)] * 2 for divisor in (1, 2, 4, 8)
    ]


def test_threads_decode_across_requests_and_keep_them_apart(side):
    calls = [call("a", 1, 2), call("bad", None, 3), call("b", 4), call("c", 5, 6, 7)]
    first, bad, *others = side.together("pre", calls)
    assert "image 0: the file is not" in str(bad)
    levels = [answer["pixels"].max(axis=(1, 2, 3)).tolist() for answer in (first, *others)]
    assert levels == [[1, 2], [4], [5, 6, 7]]


@both_layouts
def test_one_requests_images_may_differ_in_size(side, model):
    files = [encoded(np.full((100 + n % 3, 100), n, np.uint8)) for n in range(8)]
    (answer,) = side.together(model, [({"image": object_array(files, (8, 1))}, {})])
    assert [row[2:] for row in seen(answer)] == [(n, 3 if n % 3 < 2 else 2) for n in range(8)]


def test_sizes_that_differ_cannot_leave_in_one_tensor(sides):
    files = [encoded(np.zeros((side, side), np.uint8)) for side in (4, 5)]
    with pytest.raises(InferenceError, match="separate requests") as refusal:
        sides.named("fake")["any_size"].infer({"image": [[file] for file in files]})
    assert refusal.value.code == "INVALID_ARG"


@pytest.mark.parametrize("batch", ["n", "2"])
def test_an_output_without_a_batch_axis_is_not_dealt_out(batch, tmp_path):
    graph = f"g (float[{batch}, 3, 4, 4] x) => (float[{2 + (batch == '2')}] y)"
    values = "7, 9, 11" if batch == "2" else "7, 9"
    text = f"{graph} {{ y = Constant<value_floats = [{values.replace(',', '.0,')}.0]>() }}"
    code = "from triton_python_model import PostUnspecifiedModel as TritonPythonModel"
    folder = write_model(tmp_path / "m", config(IMAGE, batch=2, in_process_network="n.onnx"), code)
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    onnx.save(onnx.parser.parse_model(f"{header} {text}"), folder / "1/n.onnx")
    with load_model(folder) as model:
        responses = model.execute([make_request(call("", 1)[0])] * 2)
    assert ["one row for each" in r.error().message() for r in responses] == [True, True]


def documents(model_class, *requests):
    with load_model(model_class, config({"x": ("FP32", [1])})) as model:
        made = [make_request({"x": np.float32([[x]])}, parameters=sent) for x, sent in requests]
        return [r.output_tensors()[0].as_numpy().item() for r in model.execute(made)]


def test_labels_may_follow_a_requests_parameter():
    class Model(PostDetectionModel):
        language = Parameter(str, "en")
        labels = property(lambda self: {"en": ["dog"], "de": ["Hund"]}[self.language])

        def post_process_per_image(self, inputs):
            return [[0, 0, 1, 1, 1]], [0]

    found = documents(Model, (0, {"language": "de"}), (0, {}))
    assert [parse_document(text)[0].labels[0] for text in found] == ["Hund", "dog"]


def test_a_result_that_shares_its_hooks_buffer_is_written_before_the_next_request():
    @dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
    class Uncopied(Embedding):
        def checked_values(self):
            return {"vector": self.vector}

    class Model(PostEmbeddingModel):
        buffer = np.zeros(1, np.float32)

        def post_process_per_image(self, inputs):
            self.buffer[:] = inputs[0]
            return Uncopied(vector=self.buffer)

    found = documents(Model, (1, {}), (2, {}))
    assert [parse_document(text)[0].vector[0] for text in found] == [1, 2]


def test_a_failed_requests_arrays_are_freed_without_a_collection():
    held = []

    class Model(PostUnspecifiedModel):
        def post_process_per_image(self, inputs):
            large = np.zeros(3)
            held.append(weakref.ref(large))
            raise InvalidInputError("no")

    with load_model(Model, config({"x": ("FP32", [1])})) as model:
        gc.disable()
        try:
            responses = model.execute([make_request({"x": np.float32([[1]])})] * 2)
            assert [response.has_error() for response in responses] == [True, True]
            assert [reference() for reference in held] == [None, None]
        finally:
            gc.enable()
