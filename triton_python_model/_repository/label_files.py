"""Class names from the files that training tools write: lines, CSV, JSON and YAML."""

import csv
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from triton_python_model._text import read_text
from triton_python_model.errors import ConfigError, describe, needs_extra
from triton_python_model.labels import Labels
from triton_python_model.presets._sources.names import (
    AS_LIST,
    INTEGER,
    SYNSET,
    class_names_in,
    in_order,
    parse_literal,
    unique_keys,
)

_KEYS = ("names", "id2label", "categories", "class_names", "classes", "labels")


def read_class_names(path: Path) -> list[str]:
    """The names in a label file, in index order, with "" for a gap. Its suffix gives its form."""
    source, suffix = str(path), path.suffix.lower()
    text, lines = read_text(path), Labels.read(path)
    if suffix in (".yaml", ".yml"):
        return _from_document(_parse_yaml(text, source), source)
    if suffix == ".json":
        return _from_document(parse_literal(text, source), source)
    if suffix in (".csv", ".tsv"):
        return _from_table(text, source)
    return names_in_lines(lines)


def first_class(path: Path, names: Sequence[str]) -> int:
    """1 if the ids begin at 1, or if id 0 is the parent that Roboflow adds to a COCO file."""
    parents = re.findall(r'"supercategory"\s*:\s*("(?:[^"\\]|\\.)*")', read_text(path))
    is_parent = len(names) > 1 and list(map(json.loads, parents)).count(names[0]) >= len(names) - 1
    return int(is_parent or not names[0])


# A digit straight after the mark continues the number, as in `16:9` and `1,5 l`.
_NUMBERED = re.compile(
    r"(?P<index>-?[0-9]{1,18})(?P<mark>\s*[:=|](?!\d)|\s+-\s|[.)]?\s|$)\s*(?P<name>.*)"
)
_NUMBER_LAST = re.compile(r"(?P<name>.*[^\W\d])\W+(?P<index>[0-9]{1,18})[)\]]?")
_COMMENT = re.compile(r"^(#\D|//.)")
# One line of another format gives a file away. Columns and settings must be most lines.
_MARKUP = re.compile(
    r"""^<\?xml|^<\w.*</\w+>|^\w+ *\{|\w *= *[\[({"']|^["'].+["']:|^```\w"""
    rf"""|^[\[{{] *["'{{].|^\d+:?\s+["']|^"\w+", *"|^\d+\t.*\t|^({"|".join(_KEYS)}|nc|train) *:"""
    # Quotes of any kind, a mark at the end, or a comment after the name.
    r"""|^["'\u2018\u201c].+["'\u2019\u201d]$|\w["')\s]*[,;:]+$|\s(#|//)\s"""
)
# How JSON, YAML, CSV and a list with a title begin. A bracket proves nothing: `[blank]` is a name.
_START = re.compile(
    r"""[\[{](\s*["'{\[]|.*:|[^\]]*,[^\]]*\]$)|\{\n.*:|---\n|([-*•]) .*\n\2 |[\w -]+[,;] *\w.*\Z"""
    r"|(?i:(class.?)?(id|index|name|label|class)[,;\t]\S"
    r"|\[?(classes|labels|names|categories|(class|label|category).?names?)\]?\n)"
)
_FIELDS = re.compile(r"""\t|^"?\d+"?[,;]\D|([,;]|\D:) *\d+$|\w *= *\S|( +\d+){3}$""")


def suspicious_line(names: Sequence[str]) -> int | None:
    """The number of the first line that seems to be more than a name, or something else."""
    lines = {number: line for number, line in enumerate(names, 1) if line}
    if all(len(line) == 1 for line in lines.values()):
        return None  # An alphabet's brackets and quotes are no syntax.

    def matching(pattern: re.Pattern[str]) -> list[int]:
        return [number for number, line in lines.items() if pattern.search(line)]

    found = matching(_MARKUP) + (list(lines) if _START.match("\n".join(lines.values())) else [])
    if not all(line.startswith("#") for line in lines.values()):  # Those are tags or colours.
        found += matching(_COMMENT)
    if len(lines) > 2 and not any(names[1::2]):  # Double spacing, which would shift the classes.
        found.append(2)
    if len(fields := matching(_FIELDS) + matching(SYNSET)) > len(lines) / 2:
        found += fields
    for pattern in (_NUMBERED, _NUMBER_LAST):
        numbered = {n: m for n, line in lines.items() if (m := pattern.fullmatch(line))}
        if len(numbered) > len(lines) / 2 and _are_indices(numbered.values(), first=1):
            found += numbered
    return min(found, default=None)


def _are_indices(lines: Collection[re.Match[str]], first: int) -> bool:
    """Whether numbers are indices: dense, starting by `first`, and not as in `size 1`, `size 2`."""
    numbers = [int(line["index"]) for line in lines]
    close = min(numbers) <= first and max(numbers) < 10 * len(numbers)
    return close and len(_stems(lines) - {""}) > 0.75 * len(lines)


def _stems(lines: Collection[re.Match[str]]) -> set[str]:
    return {line["name"].lower().removesuffix("s") for line in lines}


def names_in_lines(file: Labels) -> list[str]:
    """The names in index order, without indices or synsets. Raises for an ambiguous line."""
    plain, source = list(file.names), file.source
    lines = {f"{source}, line {n}": line for n, line in enumerate(plain, 1) if line}
    if all(map(SYNSET.fullmatch, lines.values())):
        return [SYNSET.sub(r"\1", line) for line in plain]
    # Where each name has its index, a comment, a section or a heading cannot shift them.
    heading = re.compile(r"# |//|\[.+\]$|(id|idx|index) +(name|label|class)$", re.I)
    data = {place: line for place, line in lines.items() if not heading.match(line)}
    found = {place: m for place, line in data.items() if (m := _NUMBERED.fullmatch(line))}
    is_table = len(found) == len(data) and not any(map(_MARKUP.search, data.values()))
    if is_table and any(m["name"] for m in found.values()):
        # With only a space, the number may belong to the name.
        if all(m["mark"].strip(" .)") for m in found.values()) or _are_indices(found.values(), 0):
            return in_order(((place, m["index"], m["name"]) for place, m in found.items()), source)
        if len(_stems(found.values())) > 1:
            place, first = next(iter(found.items()))
            raise ConfigError(
                f"{place}: the number in {describe(first[0])} may be an index or part of the name. "
                f"For indices, write `{first['index']}: {first['name']}` on each line. "
                f"Otherwise: {AS_LIST}"
            )
    if number := suspicious_line(plain):
        raise ConfigError(
            f"{source}, line {number}: {describe(plain[number - 1])} is not a plain name. Write "
            "only a name on each line, or an index and a name, as in `0: cat`. If the file is "
            f"JSON, YAML or CSV, give it that suffix. If the line is a name as it stands: {AS_LIST}"
        )
    return plain


def _parse_yaml(text: str, source: str) -> object:
    with needs_extra("onnx"):
        import yaml

    class Loader(yaml.BaseLoader):  # It knows no types, so `no` and `007` stay as typed.
        def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
            unique_keys(((str(key.value), None) for key, _ in node.value), source)
            return super().construct_mapping(node, deep)

    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, RecursionError) as error:
        problem = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise ConfigError(f"{source} is not valid YAML: {problem}. {AS_LIST}") from error


def _from_document(document: Any, source: str) -> list[str]:
    if not isinstance(document, dict):
        return _from_collection(document if isinstance(document, list) else [], source)
    for known in (_KEYS, ("label2id", "class_to_idx")):  # The reverse maps are often stale.
        keys = [key for key in known if isinstance(document.get(key), dict | list)]
        found = [_from_collection(document[key], f"{source}, `{key}`") for key in keys]
        if any(names != found[0] for names in found):
            raise ConfigError(f"{source}: {' and '.join(keys)} give different names. Keep one.")
        if found and str(count := document.get("nc", len(found[0]))) != str(len(found[0])):
            raise ConfigError(f"{source} has {len(found[0])} names, but nc is {count}. Fix one.")
        if found:
            return found[0]
    # Settings such as {"width": 640, "height": 480} look like a name-to-index map with gaps.
    values = {str(value) for value in document.values()}
    counts_up = any(values == {str(i + n) for i in range(len(values))} for n in (0, 1))
    if (counts_up and len(values) > 1) or any(INTEGER.fullmatch(str(key)) for key in document):
        return _from_collection(document, source)
    raise ConfigError(f"{source} has no class names under a key such as `names`. {AS_LIST}")


def _from_collection(value: Any, source: str) -> list[str]:
    if isinstance(value, list):
        if not any(isinstance(item, dict) for item in value):
            return class_names_in(value, source)
        for number, item in enumerate(value, 1):
            if not (isinstance(item, dict) and {"id", "name"} <= item.keys()):
                raise ConfigError(f"{source}: entry {number} needs an `id` and a `name`.")
        return in_order(((source, item["id"], item["name"]) for item in value), source)
    keys_count = all(INTEGER.fullmatch(str(key)) for key in value)
    if not keys_count and all(INTEGER.fullmatch(str(index)) for index in value.values()):
        return in_order(((source, index, name) for name, index in value.items()), source)
    for key, name in value.items():
        if type(name) is int and isinstance(key, str) and key != str(name):
            raise ConfigError(f'{source}: either side of "{key}": {name} may be a name. {AS_LIST}')
        if isinstance(name, list) and len(name) == 2 and SYNSET.match(f"{name[0]} {name[1]}"):
            value[key] = name[1]  # Keras gives ["n01440764", "tench"].
    return class_names_in(value, source)


_NAME_COLUMN = re.compile(r"(class|label|category|display)?names?|class(es)?|labels?|category")
_INDEX_COLUMN = re.compile(r"(class|label|category)?(id|idx|index)")


def _from_table(text: str, source: str) -> list[str]:
    lines = text.rstrip().split("\n")
    for start, line in enumerate(lines[:10]):  # A spreadsheet may have a title above its header.
        delimiter = max(",;\t", key=line.count)
        header = [re.sub(r"[\W_]", "", cell.lower()) for cell in line.split(delimiter)]
        named = [i for i, cell in enumerate(header) if _NAME_COLUMN.fullmatch(cell)]
        indexed = [i for i, cell in enumerate(header) if _INDEX_COLUMN.fullmatch(cell)]
        is_first = re.fullmatch(r"(sep=.)?[\s,;]*", "".join(lines[:start]))
        if named and (indexed or is_first):
            start += 1
            break
        is_row = re.match(r'"?-?[0-9]+"? *([;\t]|,(?!\d))', line)
        if is_first and is_row and all(re.match(r'"?-?\d|\W*$', other) for other in lines):
            delimiter = re.findall("[,;\t]", line)[0]
            header, indexed, named = ["id", "name"], [0], [1]
            break
    else:
        raise ConfigError(
            f"{source} has no header in its first row. "
            "Start it with `id,name` or `name`, or save plain names as .txt."
        )
    if len(named) > 1 or len(indexed) > 1:
        raise ConfigError(f"{source}: {describe(line)} is ambiguous. Keep one `id` and one `name`.")
    body = (f"{line}\n" for line in lines[start:])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [
            (f"{source}, line {start + reader.line_num}", row)
            for row in reader
            # Without indices, a lone `""` keeps the place of a class that has no name.
            if "".join(row).strip() or (not indexed and lines[start + reader.line_num - 1] == '""')
        ]
    except csv.Error as error:
        number = start + reader.line_num
        raise ConfigError(f"{source}, line {number}: {error}. Check the quotes.") from error
    entries: list[tuple[str, object, object]] = []
    for position, (place, row) in enumerate(rows):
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
    # A column such as `label` may hold the indices, with the names under some other heading.
    are_numbers = all(INTEGER.fullmatch(row[named[0]].strip()) for _, row in rows)
    if are_numbers and any(re.search(r"[^\W\d]", "".join(row)) for _, row in rows):
        raise ConfigError(
            f"{source}, line {start}: the column `{header[named[0]]}` has only numbers. "
            "Call the names' column `name` and the indices' `id`, and drop any other."
        )
    return in_order(entries, source)
