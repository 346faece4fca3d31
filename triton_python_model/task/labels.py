"""Where a post-processing model gets the names of its classes."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import numpy as np

from triton_python_model._text import native_path
from triton_python_model.backend.config import ModelConfig
from triton_python_model.labels import Labels

if TYPE_CHECKING:
    from triton_python_model.task.base import PostModel

_DEFAULT_FILE = "labels.txt"


def find_labels(config: ModelConfig, model_folder: str) -> Labels:
    """An output's `label_filename`, else the `labels` parameter, else `labels.txt` if it exists."""
    named = [spec.label_filename for spec in config.outputs.values() if spec.label_filename]
    name = named[0] if named else config.parameters.get("labels")
    if not name:
        name = _DEFAULT_FILE
        if not os.path.exists(native_path(os.path.join(model_folder, name))):
            return Labels()
    # Callers see error messages, so those must not show the server's folders.
    shown_as = os.path.basename(name) if os.path.isabs(name) else name
    return Labels.read(os.path.join(model_folder, name), shown_as)


def labels_of(model: PostModel) -> Labels:
    """A model's class names: its `self.labels`, which a subclass may set at any time. If a
    subclass uses that name for something else, they are the label file's.
    """
    own: object = model.labels
    if isinstance(own, Labels):
        return own
    if isinstance(own, np.ndarray):
        own = own.tolist()
    if isinstance(own, list | tuple) and all(isinstance(name, str | bytes) for name in own):
        names = tuple(name.decode() if isinstance(name, bytes) else name for name in own)
        return Labels(names, "self.labels")
    return model._triton_driver.label_file
