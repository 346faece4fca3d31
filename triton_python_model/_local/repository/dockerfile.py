"""Reading a repository's Dockerfile: which of its instructions make the server's image."""

import re
from pathlib import Path

DOCKERFILE = "Dockerfile"

Instruction = re.Match[str]  # With the lines that continue it, and its line end.
_INSTRUCTION = re.compile(r"^[ \t]*[A-Za-z](?:\\[ \t]*\r?\n|.)*\n?", re.MULTILINE)
_FROM = re.compile(r"\s*FROM\s+(?:--\S+\s+)*(?P<base>\S+)(?:\s+AS\s+(?P<name>\S+))?\s*", re.I)
COPIES_A_MODEL = re.compile(r"\s*(?i:COPY)\s.*[\s\"]/models/([^\"\s/]+)", re.DOTALL)
_STARTS_TRITON = re.compile(r"\s*(CMD|ENTRYPOINT)\b.*tritonserver", re.I | re.DOTALL)
_TRITONS_IMAGE = re.compile(r"tritonserver:(?:(\d\d\.\d\d)|\$\{?(\w+))")


def read_dockerfile(repository: Path) -> str:
    """Its line ends and anything that is not UTF-8 survive being written back."""
    return (repository / DOCKERFILE).read_bytes().decode(errors="surrogateescape")


def serving_stages(text: str) -> list[list[Instruction]]:
    """The stage that starts Triton, or else the last, preceded by those that it is built on."""
    stages: list[list[Instruction]] = [[]]  # The first is what comes before any FROM.
    lineages: list[list[int]] = [[0]]
    by_name: dict[str, list[int]] = {}
    for instruction in _INSTRUCTION.finditer(text):
        if start := _FROM.fullmatch(instruction[0]):
            lineages.append([*by_name.get(start["base"].lower(), []), len(stages)])
            stages.append([])
            if start["name"]:
                by_name[start["name"].lower()] = lineages[-1]
        stages[-1].append(instruction)
    serving = [
        i for i, stage in enumerate(stages) if any(_STARTS_TRITON.match(s[0]) for s in stage)
    ]
    return [stages[index] for index in lineages[serving[-1] if serving else -1]]


def copied_models(repository: Path) -> set[str]:
    """Empty if there is no Dockerfile, or it does not copy its models one by one."""
    has_one = (repository / DOCKERFILE).is_file()
    stages = serving_stages(read_dockerfile(repository)) if has_one else []
    return {
        found[1] for stage in stages for line in stage if (found := COPIES_A_MODEL.match(line[0]))
    }


def dockerfile_release(repository: Path) -> str | None:
    """The release of NVIDIA's image that it builds on by default, if it says."""
    if not (repository / DOCKERFILE).is_file():
        return None
    text = read_dockerfile(repository)
    first = serving_stages(text)[0]
    if not first or not (image := _TRITONS_IMAGE.search(first[0][0])):
        return None
    if image[1]:
        return image[1]
    default = re.search(rf"^ARG {image[2]}=\"?(\d\d\.\d\d)\b", text, re.MULTILINE)
    return default[1] if default else None
