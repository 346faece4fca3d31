"""An exception from a repository's own code, in one line."""

from __future__ import annotations

import traceback
from pathlib import Path

from triton_python_model.errors import TritonModelError


def explain(error: BaseException, repository: Path) -> str:
    """An exception's place and message."""
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    kind = "" if isinstance(error, TritonModelError) else f"{type(error).__name__}: "
    return f"{location(error, repository)}{kind}{message}"


def location(error: BaseException, repository: Path) -> str:
    """The last line of the repository's own code that an exception passed, as "file:line: "."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    for file, line in reversed(frames):
        if Path(file).is_relative_to(repository):
            return f"{Path(file).relative_to(repository)}:{line}: "
    return ""
