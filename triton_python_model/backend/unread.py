"""Finding parameters that neither the library nor the user's code reads."""

import difflib
import re
import sys
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

from triton_python_model.errors import ConfigError
from triton_python_model.parameters import ParameterResolver, Setting, fold

ANY_NAME = "*"
# Config parameters that are not settings. Triton, the loader or the client reads them.
_OTHER_KEYS = {"execution_env_path", "force_cpu_only_input_tensors", "labels", "metadata"}
# Other tools' names that are too unlike ours to be guessed.
_ELSEWHERE = {
    **dict.fromkeys(("threshold", "score", "min_score", "min_confidence"), "confidence"),
    **dict.fromkeys(("color_order", "colour_order", "color_format", "swap_rb"), "channel_order"),
    **dict.fromkeys(("nms", "nms_iou"), "iou"),
    "resize_mode": "resize",
}
# A use of a request's parameters, with the name that it asks for if that is spelt out.
_USE = re.compile(
    r"""(?:\.(?:request_)?parameters|\bsettings_of)\b(?:(?:\[|\.get\()\s*["']([^"']+)["']\s*[],)])?"""
)


class UsersCode:
    """The code that a user has added to a model. A subclass that only sets values adds none."""

    def __init__(self, parts: Iterable[object], folder: str) -> None:
        """`parts` are the objects that do the model's steps."""
        self._folder = Path(folder)
        self._classes = [base for part in parts for base in type(part).__mro__ if _has_code(base)]

    def __bool__(self) -> bool:
        return bool(self._classes)

    def mentions(self, name: str) -> bool:
        return self._text is None or fold(name) in fold(self._text)

    def request_names(self) -> list[str]:
        """List the undeclared parameters that the code reads. `ANY_NAME` means possibly any."""
        names = [""] if self._text is None else _USE.findall(self._text)
        return sorted({name or ANY_NAME for name in names})

    @cached_property
    def _text(self) -> str | None:
        """The source, with the other modules in the model's folder, or None if it is in no file."""
        if not self._classes:
            return ""
        modules = [sys.modules.get(base.__module__) for base in self._classes]
        files = {Path(file) for module in modules if (file := getattr(module, "__file__", None))}
        for pattern in ("*.py", "*/*.py", "[0-9]*/**/*.py"):
            files |= {f for f in self._folder.glob(pattern) if not f.name.startswith("test_")}
        return "\n".join(file.read_text("utf-8", "replace") for file in files) or None


def _has_code(base: type) -> bool:
    if base.__module__.partition(".")[0] in ("triton_python_model", "builtins", "abc", "typing"):
        return False
    # Functions and properties are descriptors, and so are these two, which every class may have.
    own = (value for name, value in vars(base).items() if name not in ("__dict__", "__weakref__"))
    return any(hasattr(value, "__get__") and not isinstance(value, Setting) for value in own)


def unread_keys(steps: Collection[ParameterResolver], code: UsersCode) -> list[str]:
    """List the config parameters that no step declares and the user's code never mentions."""
    keys = dict.fromkeys(key for step in steps for key in step.undeclared)
    return [key for key in keys if fold(key) not in _OTHER_KEYS and not code.mentions(key)]


def refuse_unread_keys(
    steps: Collection[ParameterResolver], code: UsersCode, *, strictly: bool
) -> None:
    """Raise ConfigError for a misspelt config key. With `strictly`, and no user code that might
    read it, raise for any unread key.
    """
    known = sorted({name for step in steps for name in step.declared})
    faults = []
    for key in unread_keys(steps, code):
        if meant := resembled(key, known):
            faults.append(f"nothing reads the config parameter {key!r}. Did you mean {meant!r}?")
        elif strictly and not code:
            faults.append(
                f"nothing reads the config parameter {key!r}. Move it to the step that reads it. "
                "To keep keys of your own, set strict_config to false."
            )
    if faults:
        raise ConfigError(" ".join([*faults, f"This model's settings are {', '.join(known)}."]))


def resembled(name: str, known: Collection[str]) -> str | None:
    """Return the `known` name that this one misspells, or is another tool's word for."""
    name = re.sub("_thresh?(old)?$", "", fold(name))
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    longer = [other for other in known if len(name) > 3 and other.startswith(name)]
    return next(
        (other for other in (*close, _ELSEWHERE.get(name), *longer) if other in known), None
    )
