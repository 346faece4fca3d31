"""What `new` concluded, and why, in a few lines."""

from triton_python_model._tools.new.plan import Plan
from triton_python_model._tools.new.recipes import OF_PIXELS
from triton_python_model._tools.new.settings import CHOSEN, idle
from triton_python_model.formats import Result
from triton_python_model.formats.fields import Label
from triton_python_model.presets.kit import ASSUMED, Settings


def settings_lines(settings: Settings, *more: str) -> list[str]:
    """A line for each source, then `more`, and last what was assumed."""
    by_source: dict[str, list[str]] = {}
    for name, choice in settings.items():
        by_source.setdefault(choice.source, []).append(f"{name}={choice.value}")
    assumed = by_source.pop(ASSUMED, None)
    lines = [f"  {' '.join(values)} ({source})" for source, values in by_source.items()]
    lines += [f"  {line}" for line in more]
    if assumed:
        lines.append(f"Assumed, so check them against its training: {' '.join(assumed)}")
    return lines


def conclusions(plan: Plan) -> list[str]:
    classes, limit = plan.reading.classes, plan.batching.limit
    more = (
        [f"{len(classes)} class name{'s' * (len(classes) > 1)} ({classes.source})"]
        if classes.names
        else []
    )
    if not classes.names and _has_classes(plan.result):
        more.append(f"no class names, so indices; list them in {plan.names.post}/labels.txt")
    images = f"up to {limit} images" if limit > 1 else "one image"
    more.append(f"{images} a request ({plan.batching.reason})")
    lines = [_headline(plan), *settings_lines(plan.settings, *more)]
    lines += plan.plugin.remarks(plan.names.post)
    if plan.doubt:
        lines.append(f"Warning: {plan.doubt}")
    for name in sorted(idle(plan.settings)):
        if plan.settings[name].source == CHOSEN:
            lines.append(
                f"Warning: {name} does nothing with resize={plan.settings['resize'].value}."
            )
    if not plan.source.was_tried:
        lines.append(
            "The network could not be tried here, so nothing was checked against its outputs. "
            f"Its model file belongs in {plan.names.network}/1."
        )
    return lines


def way_to_certainty(plan: Plan) -> list[str]:
    """How to settle the pixels, if any of their settings is assumed."""
    assumed = {name for name, choice in plan.settings.items() if choice.source == ASSUMED}
    if not (plan.open_question or assumed & OF_PIXELS):
        return []
    request = "To settle the pixels, run new with --example PHOTO input.npy."
    return [
        f"{plan.open_question or request} Where your own code feeds the network x, add:",
        "    import numpy as np",
        '    np.save("input.npy", x)  # For torch: x.cpu().numpy()',
    ]


def _has_classes(result: type[Result]) -> bool:
    fields = getattr(result, "_fields", ())
    is_named = any(isinstance(field, Label) and not field.optional for field in fields)
    return is_named if fields else hasattr(result, "labels")


def _headline(plan: Plan) -> str:
    if plan.preset is None:
        return (
            f"{plan.source.path} gets a hook for you to fill in, in {plan.names.post}/1/model.py."
        )
    why = plan.reading.evidence or "you said so, and its shapes fit"
    return f"{plan.source.path} is {plan.preset.what} ({plan.plugin.entry.name}): {why}."
