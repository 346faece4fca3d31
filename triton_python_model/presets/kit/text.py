"""Networks that read a line of text."""

from collections.abc import Sequence

import numpy as np

from triton_python_model._tensors import Array


def read_ctc(steps: Array, characters: Sequence[str]) -> tuple[str, float]:
    """The text and its mean confidence, from (steps, classes) probabilities.

    Among the `characters`, the blank is "".

    Examples:
        >>> read_ctc(np.eye(3)[[1, 1, 0, 1, 2]], ["", "o", "h"])
        ('ooh', 1.0)
    """
    classes = steps.argmax(axis=1)
    # A character lasts for several steps. A blank comes between two that are the same.
    changes = np.flatnonzero(np.diff(classes, prepend=-1)).tolist()
    starts = [step for step in changes if characters[classes[step]]]
    text = "".join(characters[index] for index in classes[starts])
    return text, float(steps[starts, classes[starts]].mean()) if starts else 0.0
