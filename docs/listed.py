"""Keeps the reference to what `tests/public_api.txt` promises."""

import re
from pathlib import Path

import griffe


class OnlyListedMethods(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        listing = Path("tests/public_api.txt").read_text(encoding="utf-8")
        for name, member in cls.members.items():
            if member.is_function and not re.search(rf"\.{name}\b", listing):
                member.public = False
