"""The object that a model's `auto_complete_config` gets."""

import json
from collections.abc import Mapping
from typing import Any


class ModelConfig:
    def __init__(self, model_config: str) -> None:
        self._config: dict[str, Any] = json.loads(model_config)

    def __str__(self) -> str:
        return json.dumps(self._config)

    def as_dict(self) -> dict[str, Any]:
        return self._config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        if max_batch_size < self._config["max_batch_size"]:
            raise ValueError(
                f"auto_complete_config cannot lower max_batch_size from "
                f"{self._config['max_batch_size']} to {max_batch_size}"
            )
        self._config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        for scheduler in self._config.keys() & {"sequence_batching", "ensemble_scheduling"}:
            raise ValueError(f"dynamic_batching excludes the config's {scheduler}")
        self._config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Mapping[str, bool]) -> None:
        policy = self._config.setdefault("model_transaction_policy", {})
        _merge(policy, transaction_policy_dict, {"decoupled"}, "the transaction policy")

    def add_input(self, input: Mapping[str, Any]) -> None:
        self._add("input", input, {"optional"})

    def add_output(self, output: Mapping[str, Any]) -> None:
        self._add("output", output, set())

    def _add(self, side: str, tensor: Mapping[str, Any], extra_keys: set[str]) -> None:
        required = {"name", "data_type", "dims"}
        if missing := required - tensor.keys():
            raise ValueError(f"the {side} {dict(tensor)} lacks {sorted(missing)}")
        entries = self._config[side]
        existing: dict[str, Any] = next((e for e in entries if e["name"] == tensor["name"]), {})
        is_new = not existing
        _merge(existing, tensor, required | extra_keys, f"the {side} {tensor['name']!r}")
        if is_new:
            entries.append(existing)


def _merge(target: dict[str, Any], new: Mapping[str, Any], allowed: set[str], what: str) -> None:
    """Fill in what the config leaves open, and refuse to contradict it."""
    if unknown := new.keys() - allowed:
        raise ValueError(f"{what} may have only {sorted(allowed)}; got {sorted(unknown)}")
    for key, value in new.items():
        if target.get(key, value) not in (value, [], "TYPE_INVALID"):
            raise ValueError(f"{what} has {key} {target[key]} in the config, but {value} here")
    target.update(new)
