"""Using the gateway's page in a browser, and reading what it shows."""

import base64
import io
import json
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.support.models import encoded
from tests.support.pipelines import painted
from triton_python_model.formats.base import dumps

PATCH = painted((400, 600), (100, 40, 300, 140))


def answered(page):
    expect(page.get_by_role("button", name="Save JSON")).to_be_enabled()
    return page.locator("#objects button")


def choose(page, model):
    page.get_by_label("Model").select_option(model)


def add(page, *files):
    """Each is a path, or a name with bytes or pixels."""
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Add photos").click()
    chooser.value.set_files([file if isinstance(file, Path) else _upload(*file) for file in files])


def _upload(name, file):
    return {"name": name, "mimeType": "", "buffer": file if type(file) is bytes else encoded(file)}


def try_on(page, model, file=PATCH, name="photo.png"):
    choose(page, model)
    add(page, (name, file))


def show(page, result, pixels=PATCH):
    """Add a photo, and answer it with this result. A model for each would take long to load."""
    size = {"width": pixels.shape[1], "height": pixels.shape[0]}
    document = {"task": result.task, "task_outputs": [result.to_json()], "image_sizes": [size]}
    page.route("**/models/Detections", lambda route: route.fulfill(body=dumps(document)))
    try_on(page, "Detections", pixels)
    return answered(page)


def drop(page, *paths):
    """As from a file manager. A script in the page cannot make up a folder."""
    devtools = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": step, "x": 300, "y": 300, "data": data})


def downloaded(page, kind):
    answered(page)
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Save {kind}").click()
    return download.value


def saved(page, kind):
    data = Path(downloaded(page, kind).path()).read_bytes()
    return json.loads(data) if kind == "JSON" else np.int_(Image.open(io.BytesIO(data)))


def on_screen(page):
    """The canvas as RGBA."""
    # A new size is noticed in one frame, and painted in the next.
    page.evaluate(
        "async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame) }"
    )
    text = page.locator("#picture").evaluate("(canvas) => canvas.toDataURL()")
    return np.int_(Image.open(io.BytesIO(base64.b64decode(text.partition(",")[2]))))


def bright(pixels):
    return pixels[..., :3].max(axis=-1) > 60


def hull(mask):
    rows, columns = mask.nonzero()
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
