"""Fields that the result classes gained after users had begun to subclass them.

A subclass may already use one of these names for something else. It then keeps its own meaning,
and goes without the library's.
"""

import dataclasses
import inspect
from typing import Any

_ADDED = frozenset({"attributes", "class_ids", "corners", "match_count"})


def keep_own_names(subclass: type) -> frozenset[str]:
    """The added names that a user's subclass defines itself, now safe from being overwritten."""
    if subclass.__module__.startswith(f"{__package__}."):
        return frozenset()
    own = set()
    is_a_pose = any(f.name == "labels" and f.optional for f in getattr(subclass, "_fields", ()))
    for name in _ADDED | ({"labels"} if is_a_pose else set()):
        value = vars(subclass).get(name)
        if name in inspect.get_annotations(subclass):
            if not (isinstance(value, dataclasses.Field) and value.metadata):  # Not by `field_of`.
                own.add(name)
        elif name in vars(subclass):
            setattr(subclass, name, _Unassignable(value))
            own.add(name)
    return frozenset(own)


class _Unassignable:
    """Wraps a property, method or constant, to which the inherited `__init__` would assign."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __get__(self, instance: object, owner: type) -> Any:
        is_descriptor = hasattr(self._value, "__get__")
        return self._value.__get__(instance, owner) if is_descriptor else self._value

    def __set__(self, instance: object, value: object) -> None:
        pass
