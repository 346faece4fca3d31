"""Weights that differ in the order of their classes, and `update`."""

import numpy as np
import onnx

from tests.support.networks import constant_network
from triton_python_model._cli import parse


def detector(file, names, *, side=64, batch=1, output="output0", states_them=True):
    """A YOLO that always finds a dog in the middle. Its score tells how far down `names` dog is."""
    head = np.zeros((1, 4 + len(names), (side // 32) ** 2 * 21), np.float32)
    head[0, :4, 5] = np.array([2, 2, 2, 1]) * side / 4
    head[0, 4 + names.index("dog"), 5] = score_of(names)
    metadata = {"task": "detect"} | ({"names": str(dict(enumerate(names)))} if states_them else {})
    return constant_network(file, {output: head}, shape=(batch, 3, side, side), metadata=metadata)


def recogniser(file, characters, *, height=48, states_them=True, score=1.0):
    """One of PP-OCR's that always reads "ab", wherever those stand among `characters`."""
    rows = [1 + characters.index("a"), 0, 1 + characters.index("b")]
    steps = np.eye(len(characters) + 2, dtype=np.float32)[None, rows] * score
    metadata = {"character": "\n".join(characters)} if states_them else None
    shape = ("n", 3, height, "w")
    return constant_network(file, {"y": steps}, name="x", shape=shape, metadata=metadata)


def touched(file):
    """The same network, in a file of other bytes."""
    model = onnx.load(file)
    model.doc_string += "Again."
    onnx.save(model, file)
    return file


def score_of(names):
    return 0.875 - names.index("dog") / 16


def update(repository, *flags):
    """A refusal is raised, and not printed."""
    arguments = parse(["update", str(repository), *map(str, flags)])
    assert arguments.main(arguments) == 0
