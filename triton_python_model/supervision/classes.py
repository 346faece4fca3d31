"""A number for each class, which does not depend on what else is in the frame."""

import re
import zlib
from collections.abc import Mapping, Sequence

from triton_python_model.errors import InvalidInputError, describe

ClassNames = Sequence[str] | Mapping[int, str]

_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")  # How a model with no label file names a class.


def id_from_name(name: str) -> int:
    """The same in every process, unlike `hash`. It fits an int32."""
    return int(name) if _INDEX.fullmatch(name) else zlib.crc32(name.encode()) >> 1


class ClassTable:
    """The classes that a caller listed."""

    def __init__(self, class_names: ClassNames) -> None:
        pairs = class_names.items() if isinstance(class_names, Mapping) else enumerate(class_names)
        self.names = dict(pairs)
        if isinstance(class_names, str) or not all(
            isinstance(index, int) and isinstance(name, str) for index, name in self.names.items()
        ):
            raise InvalidInputError(
                "class_names must be a list of names, or a dict from index to name; "
                f"got {describe(class_names)}"
            )

    def id_of(self, name: str, known_id: int | None) -> int:
        """`known_id` is the model's own index, which tells apart two classes with one name."""
        matches = [index for index, listed in self.names.items() if listed == name]
        if known_id is not None and (known_id in matches or name == str(known_id)):
            matches = [known_id] if known_id in self.names else []
        elif not matches and self._is_index(name):
            matches = [int(name)]
        if not matches:
            raise InvalidInputError(
                f"the class {describe(name)} is not among the {len(self.names)} class_names"
            )
        if len(matches) > 1:
            raise InvalidInputError(
                f"class_names has {describe(name)} at each of {matches}. "
                "Ask the model for its ids, with the parameter include_class_id."
            )
        return matches[0]

    def _is_index(self, name: str) -> bool:
        """Where classes are named by numbers, a number is a name."""
        has_numbers = any(map(_INDEX.fullmatch, self.names.values()))
        return not has_numbers and bool(_INDEX.fullmatch(name)) and int(name) in self.names
