"""A network's outputs: keeping those that the user wants, and saying what they look like."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from triton_python_model.errors import ConfigError
from triton_python_model.ops.scores import are_probabilities
from triton_python_model.presets.kit import Network, Tensor

_MOST_RUNS = 5


def with_outputs(network: Network, names: Sequence[str]) -> Network:
    """For `--output`. With no names, all stay."""
    by_name = {output.name: output for output in network.outputs}
    if unknown := [name for name in names if name not in by_name]:
        raise ConfigError(f"it has no output {unknown[0]!r}.\n{described(network)}")
    return replace(network, outputs=[by_name[name] for name in dict.fromkeys(names or by_name)])


def described(network: Network) -> str:
    lines = [f"  output {output}{_columns(output)}" for output in network.outputs]
    lines.append(f"  metadata: {', '.join(map(repr, network.metadata)) or 'none'}")
    lines.append(f"  side files: {', '.join(network.side_files) or 'none'}")
    height, width = network.input_size
    return "\n".join([f"For a {width} x {height} image it has:", *lines])


def _columns(output: Tensor) -> str:
    """For a table, each run of columns that could be scores, and each that could not."""
    shape = output.dims(rank=2)
    if output.values is None or not output.values.size or not shape or not output.is_float:
        return ""
    columns = output.values.reshape(shape)
    columns = columns.T if shape[1] < shape[0] else columns
    places = range(len(columns))
    runs = [list(run) for _, run in groupby(places, lambda at: are_probabilities(columns[at]))]
    if not 1 < len(runs) <= _MOST_RUNS or max(shape) < 2 * min(shape):
        return ""
    return "".join(
        f"\n    {f'column {run[0]}' if len(run) == 1 else f'columns {run[0]} to {run[-1]}'}: "
        f"from {columns[run].min():.3g} to {columns[run].max():.3g}"
        for run in runs
    )
