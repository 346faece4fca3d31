"""Result classes that users define: new tasks, and subclasses of the library's."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests.support.models import config, returning
from triton_python_model.formats import Detections, Objects
from triton_python_model.formats.fields import Box, Corners, Number, Score, Text, field_of
from triton_python_model.task.base import PostModel
from triton_python_model.task.detection import PostDetectionModel
from triton_python_model.testing import load_model

result_class = dataclass(frozen=True, eq=False, kw_only=True)
ONE = {"xyxy": [[0, 0, 2, 2]], "scores": [0.5], "labels": ["a"]}


def test_an_override_of_to_arrays_makes_the_tensors():
    class Loud(Detections):
        def to_arrays(self, labels):
            boxes, names = super().to_arrays(labels)
            return boxes, names + "!"

    outputs = {"boxes": ("FP32", [-1, 5]), "labels": ("STRING", [-1])}
    model_class = returning(PostDetectionModel, Loud(**ONE))
    with load_model(model_class, config({"x": ("FP32", [1])}, outputs)) as model:
        assert model.infer({"x": [[1]]})["labels"].tolist() == [[b"a!"]]


def test_only_the_first_box_is_the_corners_hull():
    @result_class
    class People(Objects):
        corners: np.ndarray = field_of(Corners())
        body: np.ndarray = field_of(Box(optional=True))
        head: np.ndarray = field_of(Box("head"))

    found = People(corners=[[[5, 0], [9, 5], [5, 9], [0, 5]]], head=[[4, 1, 6, 3]])
    fitted = found._fitted_to((8, 8))
    assert (fitted.body.tolist(), fitted.head.tolist()) == ([[0, 0, 8, 8]], [[4, 1, 6, 3]])


def test_an_empty_text_is_not_taken_for_padding():
    @result_class
    class Words(Objects):
        texts: np.ndarray = field_of(Text())
        scores: np.ndarray = field_of(Score())

    assert Words.from_tuple((["", ""], [0.5, -1])).scores.tolist() == [0.5]


def test_a_mistake_in_a_class_is_named_where_it_is_defined():
    def define(base=Objects, **body):
        return type("Mine", (base,), body)

    for attempt, message in [
        (lambda: define(Detections, second=field_of(Score())), "have the JSON key 'score'"),
        (lambda: define(a=field_of(Score()), tuple_order=("b",)), r"tuple_order has \['b'\]"),
        (lambda: define(to_tuple=None), "Override to_arrays"),
        (Number, "its key in the JSON"),
        (lambda: type("M", (PostModel,), {}, result=define()), "with a task"),
        (
            lambda: type("M", (PostModel,), {}, result=define(task="TASK_M", a=field_of(Score()))),
            "put @dataclass",
        ),
    ]:
        with pytest.raises(TypeError, match=message):
            attempt()


def test_a_negative_zero_is_written_as_zero():
    assert "-0" not in str(Detections(**ONE | {"xyxy": [[-0.0, -0.0, 1, 1]]}).to_json())
