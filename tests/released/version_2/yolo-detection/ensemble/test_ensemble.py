import pytest
from PIL import Image

from triton_python_model.errors import InferenceError


def test_an_image_gets_an_answer(load_model):
    # Put a photo of your own here, and assert what is in it.
    document = load_model(".").predict(Image.new("RGB", (640, 427), "gray"))
    assert document["task"] == "TASK_DETECTION"
    assert len(document["task_outputs"]) == 1


def test_a_broken_file_is_refused(load_model):
    with pytest.raises(InferenceError, match="image 0"):
        load_model(".").predict(b"not an image")
