"""The presets on real networks' outputs, against those networks' own post-processors."""

import numpy as np
import pytest

from tests.support.data import DATA, clipped, mask_iou, recordings
from tests.support.models import run_preset
from triton_python_model import Keypoints, presets
from triton_python_model.formats import Instances
from triton_python_model.geometry import Geometry
from triton_python_model.ops import rle

pytestmark = pytest.mark.data


def labels(name):
    return DATA / "labels" / f"{name}.txt"


def assert_objects(found, objects, size, pixels=0.02):
    objects = sorted(objects, key=lambda item: -item["score"])
    assert len(found) == len(objects)
    if isinstance(found, Keypoints):
        assert found.labels is None  # The recorded network has one class.
    else:
        assert found.labels.tolist() == [item["category"] for item in objects]
    np.testing.assert_allclose(found.scores, [item["score"] for item in objects], atol=1e-5, rtol=0)
    boxes = clipped([item["xyxy"] for item in objects], size).reshape(-1, 4)
    np.testing.assert_allclose(found.xyxy, boxes, atol=pixels, rtol=0)


def mask_of(item):
    return rle.decode(item["mask"]["counts"], tuple(item["mask"]["size"]))


@pytest.mark.parametrize("confidence", [0.5, 0.9])
def test_detr(confidence):
    for _, tensors, reference in recordings("detr"):
        found = run_preset(
            presets.DetrDetection,
            tensors,
            parameters={"confidence": confidence},
            labels=labels("detr_coco91"),
        )
        assert_objects(found, reference[f"threshold_{confidence}"], reference["orig_hw"])


@pytest.mark.parametrize("transposed", [False, True])
def test_yolo_detection(transposed):
    for _, tensors, reference in recordings("yolo_detect"):
        if transposed:
            tensors["output0"] = tensors["output0"].transpose(0, 2, 1)
        found = run_preset(presets.YoloDetection, tensors, labels=labels("coco80"))
        assert_objects(found, reference["objects"], reference["orig_hw"])


def test_yolo_pose():
    for _, tensors, reference in recordings("yolo_pose"):
        found, size = run_preset(presets.YoloPose, tensors), reference["orig_hw"]
        assert_objects(found, reference["objects"], size)
        for points, item in zip(found.keypoints, reference["objects"], strict=True):
            expected = np.array(item["keypoints"])
            np.testing.assert_allclose(
                points[:, :2], clipped(expected[:, :2], size), atol=0.02, rtol=0
            )
            np.testing.assert_allclose(points[:, 2], expected[:, 2], atol=1e-5, rtol=0)


def test_yolo_segmentation():
    for _, tensors, reference in recordings("yolo_segment"):
        found = run_preset(presets.YoloSegmentation, tensors, labels=labels("coco80"))
        size = tuple(reference["orig_hw"])
        assert_objects(found, reference["objects"], size, pixels=1)
        for index, item in enumerate(reference["objects"]):
            assert mask_iou(found.mask(index, size), mask_of(item)) >= 0.92


def test_resnet():
    for _, tensors, reference in recordings("resnet18"):
        found = run_preset(
            presets.SoftmaxClassification, tensors, top_k=5, labels=labels("imagenet1k")
        )
        assert found.labels.tolist() == [item["category"] for item in reference["top5"]]
        scores = [item["score"] for item in reference["top5"]]
        np.testing.assert_allclose(found.scores, scores, atol=1e-5, rtol=0)


def test_deeplab():
    for _, tensors, reference in recordings("deeplabv3"):
        found, size = run_preset(presets.SemanticSegmentation, tensors), tuple(reference["orig_hw"])
        assert found.labels.tolist() == [str(item["index"]) for item in reference["stuffs"]]
        for index, item in enumerate(reference["stuffs"]):
            expected = rle.decode(rle.from_coco({"size": size, "counts": item["coco_rle"]}), size)
            assert (found.mask(index, size) != expected).mean() < 0.0001


def test_sam():
    for _, tensors, reference in recordings("sam"):
        geometry, objects = Geometry.from_array(tensors["geometry"]), reference["objects"]
        found = Instances.from_input_masks(
            tensors["pred_masks"][0],
            geometry=geometry,
            scores=tensors["iou_scores"][0],
            labels=[item["category"] for item in objects],
        )
        for index, item in enumerate(objects):
            assert mask_iou(found.mask(index, geometry.image_size), mask_of(item)) >= 0.98
