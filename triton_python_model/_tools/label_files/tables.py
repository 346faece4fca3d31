"""Class names in a CSV file."""

from __future__ import annotations

import csv
import re

from triton_python_model.errors import ConfigError, describe
from triton_python_model.presets._sources.names import INTEGER, in_order

_NAME_COLUMN = re.compile(r"(class|label|category|display)?names?|class(es)?|labels?|category")
_INDEX_COLUMN = re.compile(r"(class|label|category)?(id|idx|index)")


def from_table(text: str, source: str, declared: bool) -> list[str]:
    """A CSV's names, or [] if it is none. `declared` means that the extension says CSV."""
    lines = text.rstrip().split("\n")
    for start, line in enumerate(lines[:10]):  # A spreadsheet may have a title above its header.
        delimiter = max(",;\t", key=line.count)
        header = [re.sub(r"[\W_]", "", cell.lower()) for cell in line.split(delimiter)]
        named = [i for i, cell in enumerate(header) if _NAME_COLUMN.fullmatch(cell)]
        indexed = [i for i, cell in enumerate(header) if _INDEX_COLUMN.fullmatch(cell)]
        is_first = not "".join(lines[:start]).strip()
        # In a plain file, `name` and `label, tag` are names.
        is_row = declared or re.search(r"[,;\t]\S", line)
        if named and (indexed or (is_first and is_row)):
            start += 1
            break
        if is_first and re.match(r'"?-?[0-9]+"? *([;\t]|,(?!\d))', line):
            if not all(re.match(r'"?-?\d|\W*$', other) for other in lines):
                return []
            delimiter = re.findall("[,;\t]", line)[0]
            header, indexed, named = ["id", "name"], [0], [1]
            break
    else:
        return []
    if len(named) > 1 or len(indexed) > 1:
        raise ConfigError(f"{source}: {describe(line)} is ambiguous. Keep one `id` and one `name`.")
    body = (f"{line}\n" for line in lines[start:])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(f"{source}, line {start + reader.line_num}", row) for row in reader]
    except csv.Error as error:
        number = start + reader.line_num
        raise ConfigError(f"{source}, line {number}: {error}. Check the quotes.") from error
    entries: list[tuple[str, object, object]] = []
    for position, (place, row) in enumerate(rows):
        if indexed and not "".join(row).strip():
            continue
        if len(row) <= max(named + indexed) or any(row[len(header) :]):
            raise ConfigError(
                f"{place} has {len(row)} columns, not {len(header)}. "
                f"Name every column in a header, and quote names that hold {delimiter!r}."
            )
        # A number under an unknown heading may be the index, in another order than the rows'.
        for cell in () if indexed else row[: named[0]] + row[named[0] + 1 :]:
            if INTEGER.fullmatch(cell.strip()) and int(cell) != position:
                raise ConfigError(f"{place}: is {cell} an index? Call its column `id` or drop it.")
        entries.append((place, row[indexed[0]] if indexed else position, row[named[0]]))
    return in_order(entries, source)
