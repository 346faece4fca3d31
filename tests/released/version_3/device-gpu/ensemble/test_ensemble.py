import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from triton_python_model.errors import InferenceError


def test_check_finds_no_error():
    # It replays any example, and fails for a hook that is not filled in.
    repository = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-m", "triton_python_model", "check", repository], check=True)


def test_an_image_gets_an_answer(load_model):
    # Put a photo of your own here, and assert what is in it.
    document = load_model(".").predict(Image.new("RGB", (640, 427), "gray"))
    assert document["task"] == "TASK_DETECTION"
    assert len(document["task_outputs"]) == 1


def test_a_broken_file_is_refused(load_model):
    with pytest.raises(InferenceError, match="image 0"):
        load_model(".").predict(b"not an image")
