"""Saving a file so that a reader, a kill or a full disk finds it either old or new."""

import os
import shutil
from pathlib import Path


def replace_file(file: Path, data: bytes) -> None:
    file = file.resolve()
    unfinished = file.with_name(f".{file.name}")
    try:
        with unfinished.open("wb") as opened:
            opened.write(data)
            opened.flush()
            os.fsync(opened.fileno())
        if file.exists():
            shutil.copymode(file, unfinished)
        unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)
