"""Tiny ONNX files with the inputs and outputs of real networks."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def constant_network(
    path, outputs, *, name="images", shape=(1, 3, 64, 64), metadata=None, free_rows=False
):
    """Gives `outputs` whatever the image. With a named first size, they repeat for each image.

    With `free_rows`, their first size counts objects and the file leaves it open.
    """
    nodes, constants, described = [], [], []
    is_dynamic = len(shape) == 4 and isinstance(shape[0], str)
    if is_dynamic:
        nodes.append(helper.make_node("Shape", [name], ["count"], end=1))
    if free_rows:  # Made from the image, so that ONNX Runtime cannot tell the count beforehand.
        constants.append(numpy_helper.from_array(np.array(-1e9, np.float32), "floor"))
        nodes.append(helper.make_node("Greater", [name, "floor"], ["true"]))
        nodes.append(helper.make_node("Flatten", ["true"], ["flat"], axis=0))
        nodes.append(helper.make_node("Squeeze", ["flat"], ["always"]))
    for index, (output, array) in enumerate(outputs.items()):
        constants.append(numpy_helper.from_array(array, f"value{index}"))
        dims = list(array.shape)
        if is_dynamic:
            constants.append(numpy_helper.from_array(np.array(dims[1:], np.int64), f"rest{index}"))
            nodes.append(
                helper.make_node("Concat", ["count", f"rest{index}"], [f"to{index}"], axis=0)
            )
            nodes.append(helper.make_node("Expand", [f"value{index}", f"to{index}"], [output]))
            dims[0] = shape[0]
        elif free_rows:
            constants.append(numpy_helper.from_array(np.arange(len(array)), f"rows{index}"))
            nodes.append(helper.make_node("Gather", ["always", f"rows{index}"], [f"all{index}"]))
            inputs = [f"value{index}", f"all{index}"]
            nodes.append(helper.make_node("Compress", inputs, [output], axis=0))
            dims[0] = "objects"
        else:
            nodes.append(helper.make_node("Identity", [f"value{index}"], [output]))
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        described.append(helper.make_tensor_value_info(output, kind, dims))
    image = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, "network", [image], described, constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, metadata or {})
    path.parent.mkdir(parents=True, exist_ok=True)  # Git keeps no empty version folder.
    onnx.save(model, path)
    return path


def yolo_head(extras=()):
    """For a 64 x 64 input and two classes: one box of class 1, from (16, 24) to (48, 40)."""
    head = np.zeros((1, 6 + len(extras), 84), np.float32)
    head[0, :, 5] = [32, 32, 32, 16, 0.1, 0.9, *extras]
    return head


def yolox_head():
    """The same box as offsets from a cell of stride 8, with objectness."""
    head = np.zeros((1, 84, 7), np.float32)
    head[0, 36] = [0, 0, np.log(4), np.log(2), 1, 0.1, 0.9]
    return head


def on_grids(*kinds, counts=(64, 16, 4)):
    """For each kind, (the row of most candidates, that of one), a table for each grid."""
    tables = {}
    for index, (usual, special) in enumerate(kinds):
        for count in counts:
            tables[f"y{index}_{count}"] = np.tile(np.float32(usual), (1, count, 1))
        tables[f"y{index}_{counts[0]}"][0, 27] = special
    return tables


SCORE, BOX, POINTS = ([0.01], [0.9]), ([1] * 4,) * 2, ([0] * 10,) * 2
PLANES = np.zeros((1, 2, 16, 16), np.float32)
QUERIES = {"logits": np.float32([[[9, 0, 0]]]), "boxes": np.float32([[[0.5, 0.5, 0.5, 0.5]]])}
MASK_RCNN = {
    "boxes": np.float32([[8, 8, 40, 40]]),
    "labels": np.int64([1]),
    "scores": np.float32([0.9]),
    "masks": np.ones((1, 1, 28, 28), np.float32),
}
# For each preset, outputs that hold one object.
OUTPUTS = {
    "yolo-detection": {"output0": yolo_head()},
    "yolo-obb": {"output0": yolo_head([0.5])},
    "yolox-detection": {"output": yolox_head()},
    "box-detection": {name: MASK_RCNN[name][None] for name in ("scores", "labels", "boxes")},
    "efficient-nms": {
        "num_dets": np.int32([[1]]),
        "det_boxes": np.float32([[[8, 8, 40, 40], [44, 44, 60, 60]]]),
        "det_scores": np.float32([[0.9, 0.8]]),
        "det_classes": np.int32([[1, 0]]),
    },
    "image-embedding": {"vector": np.float32([[3, 4]])},
    "yolo-segmentation": {"output0": yolo_head([1, 1]), "output1": PLANES + 1},
    "yolo-pose": {"output0": np.delete(yolo_head([30, 30, 1] * 2), 4, axis=1)},
    "detr-detection": QUERIES,
    "rt-detr-detection": QUERIES,
    "mask-rcnn-segmentation": {name: array[None] for name, array in MASK_RCNN.items()},
    "semantic-segmentation": {"logits": PLANES},
    "softmax-classification": {"logits": np.float32([[0, 9]])},
    "scored-boxes": on_grids(SCORE, ([8, 8, 40, 40],) * 2, counts=[64]),
    "retinaface": on_grids(([0.99, 0.01], [0.1, 0.9]), ([-1] * 4,) * 2, POINTS, counts=[168]),
    "scrfd": on_grids(SCORE, BOX, counts=(128, 32, 8)),
    "yunet": on_grids(SCORE, SCORE, BOX, POINTS),
    "gfl-detection": on_grids(SCORE, (np.tile(np.arange(8) + 2, 4),) * 2),
    "ctc-text": {"y": np.eye(3, dtype=np.float32)[None, [0, 1, 0, 0]]},
    "matte": {"y": np.float32([[[[0, 0], [0, 1]]]])},
    "depth": {"y": np.float32([[[[0, 0], [0, 7]]]])},
}


def ocr_networks(folder):
    """PP-OCR's three files, by role. They read one line, "ab", whatever the image."""
    bar = np.zeros((1, 1, 64, 64), np.float32)
    bar[..., 20:36, 8:56] = 1
    networks = {
        "detection": (bar, ("n", 3, "h", "w")),
        "recognition": (np.eye(4, dtype=np.float32)[None, [1, 0, 2]], ("n", 3, 48, "w")),
        "direction": (np.float32([[1, 0]]), ("n", 3, "h", "w")),
    }
    options = {"name": "x", "metadata": {"character": "a\nb"}}
    return {
        role: constant_network(folder / f"{role}.onnx", {"y": y}, shape=shape, **options)
        for role, (y, shape) in networks.items()
    }
