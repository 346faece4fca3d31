"""How the planned version differs from the one in service."""

from collections.abc import Iterator

from triton_python_model._repository.examples.recipes import OF_PIXELS
from triton_python_model._repository.layouts.base import InService
from triton_python_model._repository.layouts.edits import Served
from triton_python_model._repository.network import Signature
from triton_python_model._repository.update.planning import configured
from triton_python_model.errors import ConfigError

_LARGEST_TRIED = 8  # Whoever has raised a batch beyond that knows more than the trial does.


class Difference:
    def __init__(self, now: InService, was: Signature, network: Served) -> None:
        self.now, self.network, self.before = now, network, configured(now)
        will = network.signature
        if [s.name for s in was.extra_inputs] != [s.name for s in will.extra_inputs]:
            raise ConfigError(f"{network.file} takes other inputs. Add it with new --name.")
        self.tensors = list(zip(was.inputs, will.inputs, strict=True))
        for name, output in zip(now.outputs, network.reading.outputs, strict=True):
            self.tensors.append((was.outputs[name], will.outputs[output.name]))

        before, after = (
            {k: c.value for k, c in s.items()} for s in (self.before, network.settings)
        )
        self.settings = {
            key: (before.get(key), after.get(key))
            for key in before | after
            if before.get(key) != after.get(key)
        }
        limit = now.config(now.layout.names.ensemble)["max_batch_size"]
        self.has_new_batch = (
            will.batch != was.batch
            or network.batching.limit < min(limit, _LARGEST_TRIED)
            or bool(network.batching.limit) != bool(limit)
        )
        self.has_new_names = network.reading.classes.names != now.labels.names
        is_resized = will.image.dims[-3:] != was.image.dims[-3:]
        self.has_new_pixels = is_resized or bool(OF_PIXELS & self.settings.keys())

    def lines(self) -> Iterator[str]:
        network = self.network
        yield f"weights: {network.file}"
        if self.has_new_names:
            yield self._of_names()
        elif self.now.labels.names:
            yield "the same class names"
        for key, (before, after) in self.settings.items():
            source = "" if after is None else f" ({network.settings[key].source})"
            yield f"{key}: {before or 'unset'} -> {after or 'unset'}{source}"
        yield from (f"{was} -> {will}" for was, will in self.tensors if was != will)
        if self.has_new_batch:
            yield f"max_batch_size: {network.batching.limit} ({network.batching.reason})"
        if self.has_new_pixels and self.now.examples and not network.examples:
            yield "the old examples do not prove the new pixels; --example would"

    def _of_names(self) -> str:
        classes = self.network.reading.classes
        old, new = ({n: at for at, n in enumerate(c.names)} for c in (self.now.labels, classes))
        kinds = {
            "moved": [name for name, at in new.items() if old.get(name, at) != at],
            "new": [name for name in new if name not in old],
            "gone": [name for name in old if name not in new],
        }
        told = [f"{kind}: {_some(names)}" for kind, names in kinds.items() if names]
        return f"{len(classes)} class names ({classes.source}); {'; '.join(told)}"


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")
