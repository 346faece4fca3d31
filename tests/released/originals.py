"""The ONNX files that the stored repositories were made from. Git holds none of them."""

import numpy as np
import onnx
import onnx.parser

from tests.support.networks import OUTPUTS, constant_network, yolo_head

_CORNER = """
<ir_version: 8, opset_import: ["" : 17]>
corner (float[1, 3, 16, 16] images) => (float[1, 3, 1, 2] corner)
<int64[2] starts = {0, 0}, int64[2] ends = {1, 2}, int64[2] axes = {2, 3}>
{ corner = Slice(images, starts, ends, axes) }
"""
_ANIMALS = ["cat", "dog", "fox", "hen", "owl"]


def original(kind, folder, *, updated=True):
    """With `updated` false, the file that the repository had before its `update`."""
    file, classifier = folder / f"{kind}.onnx", OUTPUTS["softmax-classification"]
    if kind in ("example", "hook-preprocessor"):  # Their answers show the pixels.
        onnx.save(onnx.parser.parse_model(_CORNER), file)
        return file
    if kind.startswith(("device", "updated", "hook-preset")):
        head = yolo_head([0, 0, 0])
        head[0, :, 9] = [12, 12, 8, 8, 0, 0, 0, 0.375, 0]
        names = _ANIMALS if updated else _ANIMALS[::-1]
        metadata = {"task": "detect", "names": str(dict(enumerate(names)))}
        return constant_network(file, {"output0": head}, metadata=metadata)
    if kind.startswith("hook"):
        rows = np.float32([[[8, 8, 40, 40, 0.75, 1], [0, 0, 16, 16, 0.375, 0]]])
        return constant_network(file, {"rows": rows})
    if kind == "fixed-batch":
        return constant_network(file, {"output0": yolo_head().repeat(4, 0)}, shape=(4, 3, 64, 64))
    if kind == "free-batch":
        return constant_network(file, OUTPUTS["yolo-detection"], shape=("n", 3, 64, 64))
    if kind in ("config", "cascade", "tiled"):
        return constant_network(file, OUTPUTS["yolo-detection"])
    metadata = {"character": "a\nb"} if kind == "ctc-text" else None
    return constant_network(file, OUTPUTS.get(kind, classifier), metadata=metadata)
