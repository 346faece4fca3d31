"""Repositories round the trained networks of the test data, each made from one example."""

import shutil

import cv2
import numpy as np

from tests.new.creating import new
from tests.support.data import DATA, EXAMPLES, blocks, section
from tests.support.recipes import Recipe, example

LABELS = DATA / "labels/coco80.txt"


class Unresized(Recipe):
    """As OpenCV's FaceDetectorYN feeds YuNet."""

    def _placed(self, pixels):
        return cv2.copyMakeBorder(
            pixels, 0, 640 - len(pixels), 0, 640 - pixels.shape[1], cv2.BORDER_CONSTANT
        )


RAW = (1, 0, 1)
# For each: its file, its makers' recipe, and the flags for `new`.
NETWORKS = {
    "yolox": (
        "yolox_nano.onnx",
        Recipe((416, 416), "letterbox", order="bgr", scaling=RAW, pad=(114,) * 3, rounding=int),
        ["--labels", LABELS],
    ),
    "fastestdet": (
        "FastestDet.onnx",
        Recipe((352, 352), filter="opencv AREA", order="bgr"),
        ["--task=detection", "--labels", LABELS],
    ),
    "yunet": (
        "yunet_n_640_640.onnx",
        Unresized((640, 640), order="bgr", scaling=RAW),
        ["--task=keypoint"],
    ),
    "ultraface": (
        "ultraface_rfb_320.onnx",
        Recipe((240, 320), scaling=(1, 127, 128)),
        ["--task=detection"],
    ),
    "selfie": (
        "selfie_segmentation.onnx",
        Recipe((256, 256), channels_first=False),
        ["--task=semantic-segmentation"],
    ),
}
SELFIE = """
from triton_python_model import PostSemanticSegmentationModel, Stuffs


class TritonPythonModel(PostSemanticSegmentationModel):
    def post_process_per_image(self, inputs, context):
        is_person = inputs[0][:, :, 0] > 0.5
        return Stuffs.from_class_map(context.geometry.mask_to_image(is_person.astype(int)))
"""


def hook_for(name):
    if name == "ultraface":
        (_, code), *_ = blocks(section("extending.md", "A network family"))
        return f"{code}\nTritonPythonModel = FaceDetection\n"
    if name == "selfie":
        return SELFIE
    code = (EXAMPLES / name.replace("yunet", "keypoint") / "post/1/model.py").read_text()
    return code.replace('inputs["grid"]', "inputs[0]")


def from_one_example(folder, name, recipe=None, file=None):
    own_file, own_recipe, flags = NETWORKS[name]
    folder.mkdir(exist_ok=True)
    flags = [*flags, *example(folder, recipe or own_recipe, DATA / "photos/coffee.jpg")]
    made = new(folder / name, "--onnx", file or DATA / "models" / own_file, *flags)
    if name != "yolox":
        (made / "post/1/model.py").write_text(hook_for(name))
    return made


def needing_imagenets_recipe(file):
    """YOLOX behind a few nodes, so that it takes RGB with ImageNet's mean and std, as early
    releases did. Its right answers are the same.
    """
    import onnx
    from onnx import helper, numpy_helper

    model = onnx.load(DATA / "models/yolox_nano.onnx")
    image = model.graph.input[0]
    inner, image.name = image.name, "normalised"
    constants = {
        "std": np.float32([58.395, 57.12, 57.375]).reshape(3, 1, 1),
        "mean": np.float32([123.675, 116.28, 103.53]).reshape(3, 1, 1),
        "order": np.int64([2, 1, 0]),
    }
    model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in constants.items())
    for node in (
        helper.make_node("Gather", ["levels", "order"], [inner], axis=1),
        helper.make_node("Add", ["scaled", "mean"], ["levels"]),
        helper.make_node("Mul", ["normalised", "std"], ["scaled"]),
    ):
        model.graph.node.insert(0, node)
    onnx.save(model, file)
    return file


def copy_with(repository, target, file, old, new):
    """A copy, with a text in one of its files replaced."""
    text = (shutil.copytree(repository, target) / file).read_text()
    assert old in text
    (target / file).write_text(text.replace(old, new))
    return target
