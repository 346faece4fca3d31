"""Ready-made models for well-known networks. Subclass one as `TritonPythonModel`.

Each raises ConfigError at load if the config's tensors or the labels do not fit its network.
"""

from triton_python_model import _lazy

__all__, __getattr__, __dir__ = _lazy.exports(__name__)
