"""The public API for writing presets. The built-in presets use nothing private either.

Write `kit.NAME` where it is used, and a served model will not load what only `new` needs.
"""

from triton_python_model import _lazy

__all__, __getattr__, __dir__ = _lazy.exports(__name__)
