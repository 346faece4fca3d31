"""Telling which form a label file has, and reading the plainest: one name a line."""

from __future__ import annotations

import re
from pathlib import Path

from triton_python_model._text import read_text
from triton_python_model._tools.label_files.documents import (
    KEYS,
    from_document,
    parse_yaml,
)
from triton_python_model._tools.label_files.tables import from_table
from triton_python_model.errors import ConfigError, describe
from triton_python_model.labels import Labels
from triton_python_model.presets._sources.names import AS_LIST, SYNSET, in_order, parse_literal

# A bracket alone proves nothing: `[blank]` is a name.
_LITERAL = re.compile(r"""[\[{](\s*["'{\[]|\s*[\]}]$|.*:|[^\]]*,[^\]]*\]$)|\{\n.*:""")
_YAML = re.compile(rf"""^({"|".join(KEYS)}|nc|train) *:|^\d+: +["']|\A---\n|\A- .*\n- """, re.M)


def read_class_names(path: Path) -> list[str]:
    """The names in a label file of any known form, in index order, with "" for a gap."""
    source, suffix = str(path), path.suffix.lower()
    text, plain = read_text(path), list(Labels.read(path).names)
    # An alphabet's brackets and quotes, one a line, are no syntax.
    body = "\n".join(plain).strip() if max(map(len, plain)) > 1 else ""
    if suffix in (".yaml", ".yml"):
        return from_document(parse_yaml(text, source), source)
    if suffix == ".json" or _LITERAL.match(body):
        return from_document(parse_literal(text, source), source)
    if suffix in (".csv", ".tsv"):
        if names := from_table(text, source, declared=True):
            return names
        raise ConfigError(f"{source} has no header. Add `id,name`, or save plain names as .txt.")
    if _YAML.search(body):
        return from_document(parse_yaml(text, source), source)
    return from_table(text, source, declared=False) or from_lines(plain, source)


# A digit straight after the mark continues the number, as in `16:9` and `1,5 l`.
_NUMBERED = re.compile(r"(-?[0-9]{1,18})(\s*[:=|](?!\d)|\s+-\s|[.)]?\s|$)\s*(.*)")
# One line of XML, pbtxt, code or JSON gives a file away. Columns and settings must be most lines.
_MARKUP = re.compile(
    r"""^<\?xml|^<\w.*</\w+>|^\w+ *\{|\w *= *[\[({"']|^["'].+["'](,$|:)|^[\[{] *["'{].|^```\w"""
)
_FIELDS = re.compile(r"\t|^\d+[,;]\D|[,;] *\d+$|\w *= *\S")


def from_lines(plain: list[str], source: str) -> list[str]:
    lines = {f"{source}, line {n}": line for n, line in enumerate(plain, 1) if line}
    if all(map(SYNSET.fullmatch, lines.values())):
        return [SYNSET.sub(r"\1", line) for line in plain]
    # Comments, sections and a heading do not make the rest of a table plain.
    heading = re.compile(r"# |//|\[.+\]$|(id|idx|index) +(name|label|class)$", re.I)
    data = {place: line for place, line in lines.items() if not heading.match(line)}
    found = {place: m for place, line in data.items() if (m := _NUMBERED.fullmatch(line))}
    if len(found) == len(data) and any(m[3] for m in found.values()):
        numbers = [int(m[1]) for m in found.values()]
        words = {m[3].lower().removesuffix("s") for m in found.values()}
        # With only a space, the number may belong to the name. Indices start at 0 and lie close,
        # and their names differ, unlike `0 degrees`, `90 degrees`.
        close = min(numbers) <= 0 and max(numbers) < 10 * len(numbers)
        marked = all(m[2].strip(" .)") for m in found.values())
        if marked or (close and len(words) > 0.75 * len(found)):
            return in_order(((place, m[1], m[3]) for place, m in found.items()), source)
        if len(words) == 1:
            return plain
        place, first = next(iter(found.items()))
        raise ConfigError(
            f"{place}: the number in {describe(first[0])} may be an index or part of the name. "
            f"For indices, write `{first[1]}: {first[3]}` on each line. Otherwise: {AS_LIST}"
        )
    fields = [place for place, line in data.items() if _FIELDS.search(line)]
    markup = [place for place, line in lines.items() if _MARKUP.search(line)]
    if markup or len(fields) > len(data) / 2:
        place = (markup or fields)[0]
        raise ConfigError(f"{place}: {describe(lines[place])} is not a plain name. {AS_LIST}")
    return plain
