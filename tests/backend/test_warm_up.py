"""`warm_up_at_load`. Each model answers with what its hook has been called for so far."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.served_models import constant_yolo
from tests.backend.test_metrics import FILE, scrape
from tests.support.models import IMAGE, config, write_model
from tests.support.pipelines import write_pipeline_model
from triton_python_model.formats import parse_document

SERVER_OPTIONS = {"metrics_port": 0}
X = {"x": ("FP32", [2])}
NOTING = """
from triton_python_model import Embedding
from triton_python_model.task.base import PostModel

class Base(PostModel, result=Embedding):
    def initialize(self, args):
        super().initialize(args)
        self.seen, self.stage = [], 1

    def post_process_per_image(self, inputs):
        self.seen.append(self.stage * inputs[0].ndim)
        if not inputs[0].any():
            raise SystemExit if len(self.seen) > 1 else ValueError("zeros")
        return Embedding(vector=self.seen)

class Mixin:
    def initialize(self, args):
        super().initialize(args)
        self.stage = 2

class TritonPythonModel(Mixin, Base):
    pass
"""
ONE_MODEL = """
from triton_python_model import Embedding
from triton_python_model.preprocess import PreImageModel
from triton_python_model.task.base import PostModel
seen = []

class TritonPythonModel(PostModel, result=Embedding):
    class preprocessor(PreImageModel):
        def prepare(self, image):
            seen.append(image.width)
            return super().prepare(image)

    def post_process_per_image(self, inputs):
        seen.append(0)
        return Embedding(vector=seen)
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("warm_up")
    write_model(root / "cold", config(X), NOTING)
    warm = config(X, warm_up_at_load="true")
    write_model(root / "warm", warm, NOTING)
    write_model(root / "reshaped", warm.replace("[2]", "[2] reshape { shape: [1, 2] }"), NOTING)
    hook = ('self.seen = [*getattr(self, "seen", []), 1]', "return f.Embedding(vector=self.seen)")
    write_pipeline_model(root, "pipeline", *hook, warm_up_at_load="true")
    one = config(IMAGE, batch=1, in_process_network="model.onnx", warm_up_at_load="true")
    constant_yolo(write_model(root / "one", one, ONE_MODEL) / "1/model.onnx")
    return root


def seen(side, model, inputs):
    return parse_document(side[model].predict(inputs))[0].vector.tolist()


@pytest.mark.server
def test_a_hook_that_raises_is_run_twice_after_all_set_up_and_leaves_no_sign(sides):
    counts, seconds = scrape(sides.server, "warm")
    assert (set(counts.values()), seconds) == ({0}, {"post": 0})
    assert [text for level, text in sides.server.log if level == "E"] == []
    side, ones = sides.named("grpc"), {"x": np.ones((1, 2), np.float32)}
    assert seen(side, "warm", ones) == [2, 2, 2]
    assert seen(side, "reshaped", ones) == [4, 4, 4]
    assert seen(side, "cold", ones) == [2]


@pytest.mark.server
def test_one_model_warms_up_each_stage_and_a_pipeline_leaves_its_hook_alone(sides):
    assert seen(sides.named("grpc"), "one", FILE) == [640, 0, 640, 0, 60, 0]
    assert seen(sides.named("grpc"), "pipeline", FILE) == [1]


def test_there_is_none_in_process(sides):
    assert seen(sides.named("fake"), "warm", {"x": np.ones((1, 2), np.float32)}) == [2]


def test_it_does_not_load_pillow():
    code = "import sys, triton_python_model.backend.loading; sys.exit('PIL' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
