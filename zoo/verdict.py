"""Running one row, and judging it."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from zoo import photos, product
from zoo.compare import Agreement
from zoo.reference import Reference
from zoo.row import Row
from zoo.substance import why_trivial

PASS, EXPLAINED, CAUGHT, SKIPPED = "pass", "explained", "caught", "skipped"
FAIL, REFUSED, ERROR, TRIVIAL, UNNOTICED = "FAIL", "REFUSED", "ERROR", "TRIVIAL", "UNNOTICED"


@dataclass
class Outcome:
    row: Row
    verdict: str
    notes: list[str] = field(default_factory=list)
    preset: str = ""
    agreement: Agreement = field(default_factory=Agreement)
    grey_levels: float | None = None
    printed: str = ""  # By `new`.

    @property
    def is_failure(self) -> bool:
        return self.verdict not in (PASS, EXPLAINED, CAUGHT, SKIPPED)


def judge(row: Row, reference: Reference, cache: Path, keep: Path | None = None) -> Outcome:
    """`keep` is a folder in which to leave the repository."""
    if reason := why_trivial(reference.answers, row.confidence):
        return Outcome(row, TRIVIAL, [reason])
    folder = cache / row.export
    files = {name: photos.file(name, cache) for name in row.photos}
    outcome = Outcome(row, ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        repository = (keep or Path(scratch)) / row.name
        try:
            flags = product.flags(row, folder)
            outcome.printed = product.new(repository, folder / reference.onnx, flags)
            outcome.preset = product.preset(repository)
            outcome.grey_levels = product.input_difference(repository, reference, files)
            outcome.agreement = product.compare(repository, row, reference, files)
            if not row.control_of:
                solved = Path(scratch) / "solved"
                faults = product.faults_with_an_example(solved, row, reference, folder, files)
                if product.serves_a_guess(Path(scratch) / "bare", folder / reference.onnx, flags):
                    faults.append("without --assume, new does not refuse its guesses")
                outcome.agreement.faults += faults
        except product.RefusedError as error:
            outcome.verdict, outcome.notes = REFUSED, [str(error)]
        except Exception as error:  # The other rows are still worth seeing.
            outcome.notes = [f"{type(error).__name__}: {error}"]
        else:
            outcome.verdict, outcome.notes = decide(row, outcome.agreement)
    return outcome


def decide(row: Row, agreement: Agreement) -> tuple[str, list[str]]:
    shortfalls = agreement.shortfalls()
    if row.control_of:
        return (CAUGHT, []) if shortfalls else (UNNOTICED, ["a wrong setting met the bar"])
    if not shortfalls:
        return PASS, []
    if row.reason and not agreement.shortfalls(row.reason.bound):
        return EXPLAINED, [row.reason.text]
    return FAIL, shortfalls
