"""Whether new weights still find the objects that the old ones found, with the same labels."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from triton_python_model._local.fake.monitoring import filtered_log
from triton_python_model._local.runtime.local_model import LoadError
from triton_python_model._local.runtime.runner import NOT_IN_PROCESS, Runner
from triton_python_model._repository.update.planning import Given
from triton_python_model._repository.update.writing import Written
from triton_python_model._runs.answers import Answers
from triton_python_model._runs.comparison import Comparison
from triton_python_model.client.predictor import Predictor
from triton_python_model.errors import InferenceError
from triton_python_model.formats.base import Json
from triton_python_model.ops import rle
from triton_python_model.testing.compare import Pair, Tolerances, pairs_of

_LEAST_TO_JUDGE = 3  # Objects, where an answer without a list of objects counts as one.
_Lines = list[tuple[Json, Json]]  # For each photo, the old version's answer and the new one's.


def compare_versions(
    old: Path, new: Path, written: Written, given: Given, photos: Sequence[Path]
) -> tuple[list[str], str | None]:
    """A report on the two models' answers, and any reason why the new one should not go in."""
    try:
        both = zip(_answers(old, photos), _answers(new, photos), strict=True)
        lines = [(a, b) for a, b in both if a and b]
    except LoadError as error:
        if NOT_IN_PROCESS not in str(error):
            raise
        untried = f"{error.model} cannot run here, so no answer was probed or compared."
        return [f"{untried} Once it is served, compare it with earlier results."], None
    pairs = [pair for a, b in lines for pair in _pairs(a, b) if pair.a]
    if not given.has_a_network:  # The names alone have changed.
        return [], None
    if len(pairs) < _LEAST_TO_JUDGE:
        return [], (
            f"In the photos, the old weights find {len(pairs)} of the {_LEAST_TO_JUDGE} things "
            "that it takes to judge the new ones. Give some in which they find more:\n"
            + given.command.plus("--photos", "FOLDER")
        )
    fault = _loss(pairs, lines) or _renaming(pairs, written, file_names_them=not given.labels)
    if fault:
        return _report(lines), f"In {len(lines)} photos, the new weights {fault}."
    return _report(lines)[:3], None  # New weights are meant to differ, so the counts will do.


def _loss(pairs: Sequence[Pair], lines: _Lines) -> str | None:
    if (lost := sum(not pair.b for pair in pairs)) > len(pairs) / 2:
        return f"lose {lost} of the {len(pairs)} objects that the old ones find"
    # An answer that lists no objects, such as a matte, cannot lose any.
    before, after = ({str(line[side]["task_outputs"]) for line in lines} for side in (0, 1))
    is_blind = len(after) == 1 and len(before) >= _LEAST_TO_JUDGE
    return "give one answer to all" if is_blind else None


def _renaming(pairs: Sequence[Pair], written: Written, *, file_names_them: bool) -> str | None:
    """Report if most labels changed, except for removed classes and those the file renames."""
    old, new = written.old_names.names, written.new_names.names
    gone = set(old) - set(new)
    restated = set(zip(old, new, strict=False) if file_names_them else ())
    kept = [(_name(pair.a), _name(pair.b)) for pair in pairs if pair.a and pair.b]
    renamed = [(a, b) for a, b in kept if a != b and a not in gone and (a, b) not in restated]
    if len(renamed) <= len(kept) / 2:
        return None
    return (
        f"call {len(renamed)} of {len(kept)} things something else, such as {renamed[0][1]!r} for "
        f"{renamed[0][0]!r}, and nothing in their file says so"
    )


def _report(lines: _Lines) -> list[str]:
    with closing(Answers("A")) as old, closing(Answers("B")) as new:
        for a, b in lines:
            old.add(a)
            new.add(b)
        text = Comparison(old, new, Tolerances()).to_text(0)
    return ["The old version (A) and the new (B):", *(f"  {line}" for line in text.splitlines())]


def _answers(model: Path, photos: Sequence[Path]) -> Iterator[Json | None]:
    with Runner(model.parent) as runner, filtered_log():
        predictor = Predictor(runner.with_inner_models(model.name))
        for photo in photos:
            try:
                yield {"source": str(photo), **predictor.predict(photo)}
            except InferenceError:  # Where that is the new version's fault, `check` has said so.
                yield None


def _pairs(a: Json, b: Json) -> list[Pair]:
    pairs = pairs_of(a["task_outputs"][0], b["task_outputs"][0], Tolerances())
    # Of a semantic answer, the largest region is the background, which any weights find.
    regions = [pair for pair in pairs if pair.a and pair.a.keys() == {"rle", "category"}]
    background = max(regions, key=lambda pair: rle.area((pair.a or {})["rle"]), default=None)
    return [pair for pair in pairs if pair is not background]


def _name(item: Json) -> str:
    return str(item.get("category", item.get("text", "")))
