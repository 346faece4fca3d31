"""How the planned version differs from the one in service."""

from collections.abc import Iterator
from dataclasses import replace

from triton_python_model._tools.new.onnx_network import OnnxNetwork
from triton_python_model._tools.new.plan import Plan
from triton_python_model._tools.new.recipes import OF_PIXELS
from triton_python_model._tools.update.in_service import InService
from triton_python_model._tools.update.planning import configured
from triton_python_model.errors import ConfigError
from triton_python_model.presets.kit import settings_from

_LARGEST_TRIED = 8  # Whoever has raised a batch beyond that knows more than the trial does.


class Difference:
    def __init__(self, now: InService, old: OnnxNetwork, plan: Plan) -> None:
        assert isinstance(plan.source, OnnxNetwork)
        if plan.batching.fixed and not now.is_one_model:
            fixed = settings_from("the network's input", fixed_batch=plan.batching.fixed)
            plan = replace(plan, settings=plan.settings | fixed)
        self.now, self.plan, self.before = now, plan, configured(now)
        was, will = old.signature, plan.source.signature
        if [s.name for s in was.extra_inputs] != [s.name for s in will.extra_inputs]:
            raise ConfigError(f"{plan.source.path} takes other inputs. Add it with new --name.")
        # The network's inputs and then its outputs, each with the one that takes its place.
        self.tensors = list(zip(was.inputs, will.inputs, strict=True))
        for name, output in zip(now.outputs, plan.reading.outputs, strict=True):
            self.tensors.append((was.outputs[name], will.outputs[output.name]))

        before, after = ({k: c.value for k, c in s.items()} for s in (self.before, plan.settings))
        self.settings = {
            key: (before.get(key), after.get(key))
            for key in before | after
            if before.get(key) != after.get(key)
        }
        limit = now.config(now.names.ensemble)["max_batch_size"]
        self.has_new_batch = (
            will.batch != was.batch
            or plan.batching.limit < min(limit, _LARGEST_TRIED)
            or bool(plan.batching.limit) != bool(limit)
        )
        self.has_new_names = plan.reading.classes.names != now.labels.names
        is_resized = will.image.dims[-3:] != was.image.dims[-3:]
        self.has_new_pixels = is_resized or bool(OF_PIXELS & self.settings.keys())

    def lines(self) -> Iterator[str]:
        plan = self.plan
        yield f"weights: {plan.source.path}"
        if self.has_new_names:
            yield self._of_names()
        elif self.now.labels.names:
            yield "the same class names"
        for key, (before, after) in self.settings.items():
            source = "" if after is None else f" ({plan.settings[key].source})"
            yield f"{key}: {before or 'unset'} -> {after or 'unset'}{source}"
        yield from (f"{was} -> {will}" for was, will in self.tensors if was != will)
        if self.has_new_batch:
            yield f"max_batch_size: {plan.batching.limit} ({plan.batching.reason})"
        if self.has_new_pixels and self.now.examples and not plan.examples:
            yield "the old examples do not prove the new pixels; --example would"

    def _of_names(self) -> str:
        classes = self.plan.reading.classes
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
