"""Models for pipelines to call. Their answers follow from the pixels that they get."""

import numpy as np

from tests.support.models import IMAGE, config, write_model
from triton_python_model._repository import pbtxt

# One model from `image` to `task_output`, whose hook gets the decoded pixels.
SEEING = """
import numpy as np
from triton_python_model import formats as f
from triton_python_model.errors import InvalidInputError
from triton_python_model.ops.images import decode_image
from triton_python_model.task.base import PostModel

def patches(pixels):
    '''For each level of red above 0: that level, its mask and its box.'''
    for level in np.unique(pixels[:, :, 0]):
        mask = pixels[:, :, 0] == level
        if level:
            rows, columns = mask.nonzero()
            yield int(level), mask, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]

class TritonPythonModel(PostModel, result=f.{result}):
    def post_process_per_image(self, inputs, context):
        pixels = np.asarray(decode_image(inputs["image"].item()))
        levels, masks, boxes = list(zip(*patches(pixels))) or ([], [], [])
        scores = [0.5] * len(levels)
        {body}
"""
BODIES = {
    "Detections": "return f.Detections(xyxy=boxes, scores=scores, labels=levels)",
    "Instances": "return f.Instances.from_image_masks(masks, scores=scores, labels=levels)",
    "Stuffs": "return f.Stuffs.from_class_map(pixels[:, :, 0], ignore=[0])",
    "Keypoints": "return f.Keypoints(keypoints=[[[3, 4, 1]]], xyxy=[[0, 0, 5, 6]], scores=[1])",
    "Texts": "return f.Texts(xyxy=[[0, 0, 5, 6]], texts=[str(dict(context.parameters))])",
    "Embedding": "return f.Embedding(vector=[context.index, *pixels.shape[:2], pixels.max()])",
}


def write_seeing(root, name, result, body=None, batch=2):
    source = SEEING.format(result=result, body=body or BODIES[result])
    return write_model(root / name, config(IMAGE, batch=batch), source)


def write_pipeline_model(root, name, *lines, **settings):
    """A pipeline whose hook is these lines."""
    head = [
        "from concurrent.futures import ThreadPoolExecutor",
        "from triton_python_model import formats as f",
        "from triton_python_model.pipeline import Pipeline",
        "class TritonPythonModel(Pipeline):",
        "    def process_image(self, image, context):",
    ]
    source = "\n".join([*head, *(f"        {line}" for line in lines)])
    return write_model(root / name, config(IMAGE, **settings), source)


def write_preset(root, name, preset, **settings):
    source = f"from triton_python_model.presets import {preset} as TritonPythonModel"
    more = pbtxt.parameters({key: str(value) for key, value in settings.items()})
    return write_model(root / name, config(IMAGE, more=more), source)


def painted(size, *boxes):
    """A black image with a patch of red 10, 20 and so on at each xyxy box."""
    pixels = np.zeros((*size, 3), np.uint8)
    for number, (left, top, right, bottom) in enumerate(boxes, 1):
        pixels[top:bottom, left:right, 0] = 10 * number
    return pixels
