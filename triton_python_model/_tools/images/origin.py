"""Which model and parameters wrote a result file. A hidden file beside it says, for `--resume`."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model.errors import InvalidInputError

Origin = Mapping[str, object]


def record_or_compare(results: Path, origin: Origin, *, has_lines: bool) -> None:
    """What only one of two runs could know, such as a server's files, cannot differ."""
    file = results.with_name(f".{results.name}.origin")
    if not has_lines:
        file.write_text(json.dumps(origin), encoding="utf-8")
    try:
        before = dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError) as error:
        raise InvalidInputError(f"{file} is damaged. To go on without it, delete it.") from error
    for key in origin:
        if before.get(key, origin[key]) != origin[key]:
            raise InvalidInputError(
                f"{results} was written with another {key}: {before[key]}, not {origin[key]}. "
                f"Choose another --output or, to mix the two, delete {file}."
            )


def files_digest(models: Iterable[LocalModel]) -> str:
    """Of their weights, code, configs and labels."""
    total = hashlib.sha256()
    for folder in sorted({model.folder for model in models}):
        for file in sorted(folder.rglob("*")):
            parts = file.relative_to(folder).parts
            if file.is_file() and not any(
                p.startswith((".", "__pycache__", "test_")) for p in parts
            ):
                with file.open("rb") as data:
                    while block := data.read(1 << 20):
                        total.update(block)
    return total.hexdigest()[:12]
