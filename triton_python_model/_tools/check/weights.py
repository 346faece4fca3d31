"""Whether a network's file has been swapped under the class names of another."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from triton_python_model._local.repository.onnx_file import read_model
from triton_python_model._tools.check.files import Finding
from triton_python_model.errors import ConfigError
from triton_python_model.presets._sources import class_names
from triton_python_model.presets.kit import Network

RECORD = (
    "stated_names.json"  # Beside the weights: the names that they had when they were put there.
)


def names_in(metadata: Mapping[str, str]) -> list[str]:
    with suppress(ConfigError):  # `--labels` may have stood in for names that cannot be read.
        return list(class_names(Network(metadata=metadata), from_side_files=False).names)
    return []


def stated_names(weights: Path, *, as_recorded: bool = False) -> list[str]:
    if as_recorded and (record := weights.with_name(RECORD)).exists():
        try:
            return list(json.loads(record.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"{record} is damaged. To go on without it, delete it.") from error
    return names_in({entry.key: entry.value for entry in read_model(weights).metadata_props})


def swap_findings(
    model: str, weights: Path, labels: Sequence[str], parameters: Mapping[str, str]
) -> Iterator[Finding]:
    """`parameters` are those of the network's config, which may have the names that it had."""
    stated = stated_names(weights)
    has_record = weights.with_name(RECORD).exists()
    recorded = stated_names(weights, as_recorded=True) if has_record else names_in(parameters)
    pairs = list(zip(stated, labels[-len(stated) :], strict=False))
    wrong = [(at, name, label) for at, (name, label) in enumerate(pairs) if name != label]
    if wrong and recorded != stated:
        at, name, label = wrong[0]
        # With no record, names that merely differ may be the user's own for the same classes.
        is_certain = bool(recorded) or any(name in labels for _, name, _ in wrong)
        message = (
            f"{weights.name} calls class {at} {name!r}, but answers would call it {label!r}. "
            "Put new weights in with `triton-model update`, or mend the label file."
        )
        yield Finding(model, message, is_warning=not is_certain)
