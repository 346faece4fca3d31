"""Changing a `config.pbtxt` while its comments and the rest of its text stay."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from triton_python_model._local.repository.config import Json, as_pbtxt, parse_config
from triton_python_model._repository.settings import CHOSEN
from triton_python_model.backend.config import PBTXT_TOKEN
from triton_python_model.errors import ConfigError
from triton_python_model.presets.kit import ASSUMED, TRIAL

_REST_OF_LINE = re.compile(r"[ \t]*[,;]?[ \t]*(?:#(.*))?")


class _Field(NamedTuple):
    name: str
    start: int
    end: int  # After any comment on its last line,
    comment: str  # which is this.
    value: Any


def comments_of(text: str) -> dict[str, str]:
    """What stands after each parameter. `new` writes the source of its value there."""
    return {key: f.comment for f in _fields(text) if f.name == "parameters" for key in f.value}


def edited(text: str, wanted: Json, comments: Mapping[str, str] | None = None) -> str:
    """`wanted` is the whole config. `comments` replace those after the parameters that change."""
    comments, now = comments or {}, parse_config(text)
    changed = [name for name in {**now, **wanted} if now.get(name) != wanted.get(name)]
    unwritten = {name: wanted[name] for name in changed if name in wanted}
    parts, position = [], 0
    for field in (field for field in _fields(text) if field.name in changed):
        rest = unwritten.pop(field.name, None)
        own = rest
        if field.name == "parameters" and rest is not None:
            own = {key: rest[key] for key in field.value if key in rest}
            unwritten[field.name] = {key: rest[key] for key in rest if key not in own}
        elif isinstance(rest, list):
            own, unwritten[field.name] = rest[: len(field.value)], rest[len(field.value) :]
        if own != field.value:
            inner = [t for t in PBTXT_TOKEN.findall(text[field.start : field.end]) if t[0] == "#"]
            keys = field.value if field.name == "parameters" else ()
            comment = next((comments[key] for key in keys if key in comments), field.comment)
            line = _printed(field.name, own, comment)
            parts += [
                text[position : field.start],
                "\n".join([*inner[: -bool(field.comment) or None], line]),
            ]
            position = field.end
    added = [
        _printed("parameters", {key: value}, comments.get(key, ""))
        for key, value in unwritten.pop("parameters", {}).items()
    ]
    added += [_printed(name, value, "") for name, value in unwritten.items()]
    result = "\n".join(["".join([*parts, text[position:]]).rstrip(), *filter(None, added), ""])
    if parse_config(result) != wanted:
        raise ConfigError(f"cannot change {', '.join(changed)} in a config that is written so")
    return result


def _fields(text: str) -> Iterator[_Field]:
    """The outermost ones."""
    depth, name = 0, None
    tokens = [token for token in PBTXT_TOKEN.finditer(text) if token[0][0] != "#"]
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        depth += (token[0] in "{[<") - (token[0] in "}]>")
        if depth or token[0] in ":,;" or (following and name and following[0][0] in "\"'"):
            continue
        if name is None:
            name = token
            continue
        rest = _REST_OF_LINE.match(text, token.end())
        assert rest
        value = parse_config(text[name.start() : token.end()])[name[0]]
        yield _Field(name[0], name.start(), rest.end(), (rest[1] or "").strip(), value)
        name = None


def _printed(name: str, value: Any, comment: str) -> str:
    is_short = name != "ensemble_scheduling"
    line = as_pbtxt({name: value}, as_one_line=is_short, use_short_repeated_primitives=True)
    line = line.rstrip()
    return f"{line}  # {' '.join(comment.split())}".lstrip() if comment else f"{line} "


def with_sources(text: str, wanted: Json, sources: Mapping[str, str], *earlier: str) -> str:
    """`edited`, with the source of each new value after it, unless the user has a comment there.

    `earlier` are the sources that the old values may have had.
    """
    ours, comments = {"", ASSUMED, TRIAL, CHOSEN, *earlier, *sources.values()}, comments_of(text)
    return edited(text, wanted, {k: v for k, v in sources.items() if comments.get(k, "") in ours})


def pinned(text: str, version: int) -> str:
    policy = {"specific": {"versions": [version]}}
    return edited(text, parse_config(text) | {"version_policy": policy})
