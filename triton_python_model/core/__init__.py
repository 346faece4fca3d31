"""The five functions that most of a request's time goes to, in C where that was built.

`plain` says what each does. `TRITON_MODEL_CORE` set to `numpy` or `compiled` forces the choice.
"""

import os
from typing import TYPE_CHECKING

from triton_python_model.errors import ConfigError

_wanted = os.environ.get("TRITON_MODEL_CORE", "")
if _wanted not in ("", "numpy", "compiled"):
    raise ConfigError(f"TRITON_MODEL_CORE must be numpy or compiled; got {_wanted!r}")

if TYPE_CHECKING or _wanted == "numpy":
    from triton_python_model.core import plain as _chosen

    IN_USE = "NumPy, as TRITON_MODEL_CORE asks"
else:
    try:
        from triton_python_model.core import compiled as _chosen

        IN_USE = "compiled"
    except ImportError:
        if _wanted:
            raise
        from triton_python_model.core import plain as _chosen

        IN_USE = (
            "NumPy, which is slower. For the compiled one, install this package again with a C "
            "compiler and Python's headers at hand"
        )

all_within = _chosen.all_within
best_classes = _chosen.best_classes
mask_rle = _chosen.mask_rle
nms = _chosen.nms
resize = _chosen.resize
