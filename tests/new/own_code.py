"""Users' programs and functions, as files in the working folder."""

import shlex
import sys
import textwrap
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.data import PHOTOS
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._local.runtime.stages import pre_of
from triton_python_model.preprocess.model import pixels_of

IMPORTS = "import io\nimport numpy as np\nfrom PIL import Image, ImageFilter, ImageOps\n"
PLAIN = "image = image.resize((64, 64), Image.BILINEAR)"
# No settings give its pixels.
JPEG_LETTERBOX = """
image = ImageOps.pad(image, (64, 64), color=(9, 9, 9), centering=(1, 1))
image.save(file := io.BytesIO(), "JPEG")
image = Image.open(file)
"""
RUN = "session.run(None, {'images': x})"


def function(steps=PLAIN, ending="return x", file="mine.py"):
    """Gives the flag's value, and the function itself."""
    body = f"{steps}\nx = np.atleast_3d(np.float32(image)).transpose(2, 0, 1) / 255\n{ending}"
    code = f"{IMPORTS}\ndef to_tensor(image):\n{textwrap.indent(body, '    ')}\n"
    Path(file).write_text(code)
    exec(code, names := {})
    return f"{file}:to_tensor", names["to_tensor"]


def program(steps=PLAIN, run=RUN, load="'n.onnx'"):
    """Gives the command, and the function in it."""
    _, to_tensor = function(steps, file="program.py")
    with open("program.py", "a") as file:
        file.write(
            f"import sys, onnxruntime\nsession = onnxruntime.InferenceSession({load})\n"
            f"x = np.ascontiguousarray(to_tensor(Image.open(sys.argv[1]))[None])\n{run}\n"
        )
    return f"{shlex.quote(sys.executable)} program.py {{photo}}", to_tensor


def assert_same_pixels(model, to_tensor, sizes=((640, 427), (163, 200), (50, 37), (301, 300))):
    with Runner(Path(model).parent) as runner:
        pre = pre_of(runner.model(Path(model).name))
        for size in sizes:
            (photo := Image.open(PHOTOS / "rocket.jpg").resize(size)).save("other.png")
            ours = pixels_of(pre, Path("other.png").read_bytes())
            np.testing.assert_allclose(ours, to_tensor(photo), atol=1.01 / 255)
