"""The new version's configs: the user's own, with only what must change."""

import re
from collections.abc import Mapping

from triton_python_model._local.repository.config import Json, parse_config
from triton_python_model._local.repository.pbtxt import quote
from triton_python_model._tools.new import scaffold
from triton_python_model._tools.new.onnx_network import OnnxNetwork
from triton_python_model._tools.new.settings import CHOSEN, split_by_class
from triton_python_model._tools.new.source import IN_GRAPH
from triton_python_model._tools.update.config_text import edited
from triton_python_model._tools.update.difference import Difference
from triton_python_model.parameters import declarations
from triton_python_model.presets.kit import ASSUMED, TRIAL
from triton_python_model.presets.kit.preset import ALL_METADATA
from triton_python_model.task.in_process import InProcessNetwork

LABEL_FILE = "labels.txt"


def new_configs(change: Difference, version: int) -> dict[str, Json]:
    """By the name that each model has now."""
    now = change.now
    configs = {model: now.config(model) for model in now.names}
    _set_parameters(change, configs)
    if change.has_new_batch:
        configs[now.names.ensemble]["max_batch_size"] = change.plan.batching.limit
    if not now.is_one_model:
        _fit_the_network(change, configs)
    if change.plan.reading.classes.names and (change.has_new_names or now.is_one_model):
        for model, config in configs.items():
            file = f"{version}/{LABEL_FILE}" if model == now.names.ensemble else LABEL_FILE
            if now.is_one_model or (model == now.names.post and "labels" in config["parameters"]):
                config["parameters"]["labels"] = {"string_value": file}
            for output in config["output"]:
                output["label_filename"] = output["label_filename"] and file
    return configs


def as_text(change: Difference, model: str, config: Json, copies: Mapping[str, str]) -> str:
    """`copies` has the new name of each step that is copied."""
    text, settings = change.now.text(model), change.plan.settings
    config["name"] = config["name"] and copies.get(model, model)
    for step in config.get("ensemble_scheduling", {}).get("step", ()):
        if copy := copies.get(step["model_name"]):
            named = rf"""(\bmodel_name\s*:\s*)(["']){re.escape(step["model_name"])}\2"""
            text, step["model_name"] = re.sub(named, rf"\1{quote(copy)}", text), copy
    # A comment of the user's stays. One that gave the old value's source does not.
    sources = {key: settings[key].source if key in settings else "" for key in change.settings}
    ours = {"", ASSUMED, TRIAL, CHOSEN, *sources.values()}
    users = {key for key, choice in change.before.items() if choice.source not in ours}
    return edited(text, config, {key: sources[key] for key in sources.keys() - users})


def _set_parameters(change: Difference, configs: Mapping[str, Json]) -> None:
    now, settings = change.now, change.plan.settings
    typed = {k: c for k, c in settings.items() if k in change.settings and c.source == CHOSEN}
    split_by_class(typed, now.pre_class, now.post_class, InProcessNetwork)  # Finds typos.
    values = {key: choice.value for key, choice in settings.items()}
    for model, owner in ((now.names.pre, now.pre_class), (now.names.post, now.post_class)):
        parameters, declared = configs[model]["parameters"], declarations(owner, values)
        for key, (_, value) in change.settings.items():
            if value is None:
                parameters.pop(key, None)
            elif key in parameters or key in declared or now.is_one_model:
                parameters[key] = {"string_value": value}


def _fit_the_network(change: Difference, configs: Mapping[str, Json]) -> None:
    plan, names = change.plan, change.now.names
    assert isinstance(plan.source, OnnxNetwork)
    own = configs[names.network]
    made = parse_config(plan.source.config_text(plan.reading, plan.batching))
    own["default_model_filename"] = own["default_model_filename"] and "model.onnx"
    for key in (ALL_METADATA, IN_GRAPH):  # These describe the file.
        own["parameters"].pop(key, None)
        own["parameters"] |= {k: value for k, value in made["parameters"].items() if k == key}
    if not change.has_new_batch and all(was == will for was, will in change.tensors):
        return
    own |= {key: made[key] for key in ("input", "output", "model_warmup")}
    if change.has_new_batch:
        own["max_batch_size"] = made["max_batch_size"]

    steps = {s["model_name"]: s for s in configs[names.ensemble]["ensemble_scheduling"]["step"]}
    step, count = steps[names.network], len(plan.source.signature.inputs)
    wire_of = step["input_map"] | step["output_map"]
    wires = [(will.name, wire_of[was.name]) for was, will in change.tensors]
    step |= {"input_map": dict(wires[:count]), "output_map": dict(wires[count:])}

    # The steps before and after it keep their tensors' names, which hooks may use.
    inputs = scaffold.post_inputs(plan.source.signature, plan.reading, plan.batching)
    pre = parse_config(scaffold.pre_config(plan.source.signature, plan.batching, {}))
    post = parse_config(scaffold.post_config(inputs, plan.batching, {}))
    for model, like, side, own_wires in (
        (names.pre, pre, "output", wires[:count]),
        (names.post, post, "input", wires[count:]),
    ):
        by_wire = {wire: tensor for (_, wire), tensor in zip(own_wires, like[side], strict=False)}
        by_name = {t["name"]: t for t in like["input"] + like["output"] if change.has_new_batch}
        for tensor in configs[model]["input"] + configs[model]["output"]:
            wire = steps[model][f"{side}_map"].get(tensor["name"])
            if needed := by_wire.get(wire) or by_name.get(tensor["name"]):
                tensor |= {"data_type": needed["data_type"], "dims": needed["dims"]}
        if change.has_new_batch:
            configs[model]["max_batch_size"] = like["max_batch_size"]
