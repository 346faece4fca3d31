import string
from itertools import groupby

from triton_python_model.backend import Context, Inputs
from triton_python_model.ops.scores import finite, softmax
from triton_python_model.task.ocr import PostOcrModel, Texts

ALPHABET = ["", *string.digits, *string.ascii_uppercase]  # Index 0 is the blank.


class TritonPythonModel(PostOcrModel):
    """Greedy CTC decoding of (words, steps, letters) logits, each word with its box."""

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Texts:
        chances = softmax(finite(inputs["letters"]))
        paths = chances.argmax(axis=2)
        return Texts(
            xyxy=context.geometry.boxes_to_image(inputs["boxes"]),
            texts=["".join(ALPHABET[index] for index, _ in groupby(path)) for path in paths],
            scores=chances.max(axis=2).prod(axis=1),
        )
