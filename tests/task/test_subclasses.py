"""What users' subclasses do, and must get the right answer from."""

import numpy as np
import pytest

from tests.support.models import JSON, config, returning
from triton_python_model.errors import ConfigError, InferenceError, ResultError
from triton_python_model.formats import Classification, Detections, Instances
from triton_python_model.parameters import Parameter
from triton_python_model.presets import SoftmaxClassification
from triton_python_model.task.base import PostModel
from triton_python_model.task.classification import PostClassificationModel
from triton_python_model.task.detection import PostDetectionModel
from triton_python_model.task.instance_segmentation import PostInstanceSegmentationModel
from triton_python_model.testing import load_model

X, REQUEST = {"x": ("FP32", [3])}, {"x": [[1, 3, 2]]}
ONE = {"xyxy": [[0, 0, 2, 2]], "scores": [0.5], "labels": [1]}


def entry(model_class, parameters=None, **settings):
    with load_model(model_class, config(X, **settings)) as model:
        return model.predict(REQUEST, parameters=parameters)["task_outputs"][0]


@pytest.mark.parametrize(
    ("task", "make", "spoil", "message"),
    [
        (PostDetectionModel, lambda: Detections(**ONE), ("scores", np.nan), "NaN"),
        (PostDetectionModel, lambda: Detections(**ONE), ("xyxy", [3, 0, 1, 1]), "negative width"),
        (
            PostInstanceSegmentationModel,
            lambda: Instances(rles=["4"], **ONE),
            ("xyxy", [0, 0, 3, 3]),
            "must cover its box",
        ),
        (PostClassificationModel, lambda: Classification(scores=[1]), ("scores", np.inf), "NaN"),
    ],
)
def test_an_edit_after_the_check_is_checked(task, make, spoil, message):
    result = make()
    getattr(result, spoil[0])[0] = spoil[1]
    outer = Detections(**ONE).with_attributes(inner=[result])
    for model_class in (returning(task, result), returning(PostDetectionModel, outer)):
        with pytest.raises(InferenceError, match=message):
            entry(model_class)
    for send in (result.to_json, result.to_tuple, outer.to_json):
        with pytest.raises(ResultError, match=message):
            send()


def test_a_parameter_read_as_an_attribute_is_the_requests():
    class Tuned(SoftmaxClassification):
        confidence = Parameter(float, 0.1)

    class Model(Tuned):
        confidence = 0.3

        def post_process_per_image(self, inputs):
            return [self.confidence]

    for configured, standing in (({}, 0.3), ({"confidence": 0.6}, 0.6)):
        with load_model(Model, config(X, **configured)) as model:
            answers = [model.predict(REQUEST, parameters=p) for p in ({"confidence": 0.8}, {})]
        scores = [answer["task_outputs"][0]["classification"]["score"] for answer in answers]
        assert scores == [0.8, standing]


def through_super(base, edit=lambda tensors: None):
    class Model(base):
        def post_process_batch_request(self, request):
            tensors = super().post_process_batch_request(request)
            edit(tensors)
            return tensors

    return Model


ORIENTED = Detections(corners=[[[1, 0], [2, 1], [1, 2], [0, 1]]], scores=[1], labels=[1])
RANKED = Classification(scores=[1, 3, 2], top_k=3)


@pytest.mark.parametrize(
    ("model_class", "parameters"),
    [
        (SoftmaxClassification, {"top_k": 3}),
        (returning(PostClassificationModel, RANKED), {}),
        (returning(PostClassificationModel, Classification(scores=[1], labels=["own"])), {}),
        (returning(PostDetectionModel, ORIENTED.with_attributes(a=[1])), {}),
        (returning(PostDetectionModel, ORIENTED, labels=["a", "a"]), {"include_class_id": True}),
    ],
)
def test_an_override_that_only_calls_super_changes_nothing(model_class, parameters):
    assert entry(through_super(model_class), parameters) == entry(model_class, parameters)


def test_an_edit_to_the_tensors_keeps_the_rest_or_is_refused():
    def double(tensors):
        tensors[0] *= 2

    ranked = entry(through_super(returning(PostClassificationModel, RANKED), double))
    assert [item["score"] for item in ranked["classification"]["top_k"]] == [6, 4, 2]
    crane = returning(PostDetectionModel, Detections(**ONE), labels=["crane"] * 2)
    found = entry(through_super(crane, double), include_class_id=True)["detection"]["objects"]
    assert (found[0]["class_id"], found[0]["score"]) == (1, 1)
    with pytest.raises(InferenceError, match=r"no place for corners.*list of results"):
        entry(through_super(returning(PostDetectionModel, ORIENTED), double))


@pytest.mark.parametrize("dtype", [str, bytes, object])
def test_labels_may_be_an_array(dtype):
    labels = np.array(["cat", "dog"], dtype)
    found = entry(returning(PostDetectionModel, Detections(**ONE), labels=labels))
    assert found["detection"]["objects"][0]["category"] == "dog"


def test_a_name_that_two_classes_share_has_no_id():
    found = Detections(**ONE | {"labels": ["crane"]})
    with pytest.raises(InferenceError, match="'crane' has no class_id: 2 lines"):
        entry(returning(PostDetectionModel, found, labels=["crane"] * 2), include_class_id=True)


@pytest.mark.parametrize("own", [True, Parameter(bool, True)])
def test_any_setting_may_be_a_class_attribute(own):
    model_class = returning(PostDetectionModel, Detections(**ONE), include_class_id=own)
    assert entry(model_class)["detection"]["objects"][0]["class_id"] == 1
    assert "class_id" not in str(entry(model_class, include_class_id=False))


def test_a_class_attribute_switches_on_the_settings_that_depend_on_it():
    class Model(SoftmaxClassification):
        multi_label, confidence = True, 0.8

    for parameters, names in (({}, ["1", "2"]), ({"confidence": 0.9}, ["1"])):
        matches = entry(Model, parameters)["classification"]["matches"]
        assert [match["category"] for match in matches] == names


def test_a_name_of_the_librarys_that_means_something_else_is_refused():
    with pytest.raises(ConfigError, match=r"'include_class_id' must be .*'mine'.*rename it"):
        entry(returning(PostDetectionModel, Detections(**ONE), include_class_id="mine"))
    with pytest.raises(InferenceError, match=r"self.labels must be a list.*rename it"):
        entry(returning(PostDetectionModel, Detections(**ONE), labels={1: "dog"}))


def test_the_librarys_private_attributes_have_one_prefix():
    with load_model(SoftmaxClassification, config(X)) as model:
        private = {name[:8] for name in vars(model.instance) if name[0] == "_"}
    assert private == {"_triton_"}


def test_the_base_class_needs_a_result_class():
    with pytest.raises(ConfigError, match=r"PostModel, result="):
        load_model(returning(PostModel, []), config(X, JSON))
