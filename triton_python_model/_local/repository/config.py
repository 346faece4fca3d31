"""Reading `config.pbtxt` through Triton's own schema, into the JSON form that the server gives."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from triton_python_model.errors import ConfigError, needs_extra

Json = dict[str, Any]


def parse_config(config: str | Mapping[str, Any], where: str = "the config") -> Json:
    """Parse pbtxt text or a dict, whose parameters may be plain values. Raises ConfigError."""
    with needs_extra("client"):
        from google.protobuf import json_format, text_format
        from tritonclient.grpc.model_config_pb2 import ModelConfig as Schema
    try:
        if isinstance(config, str):
            return _to_json(_parsed(config))
        parameters = {
            key: value if isinstance(value, Mapping) else {"string_value": _as_text(value)}
            for key, value in config.get("parameters", {}).items()
        }
        return _to_json(json_format.ParseDict({**config, "parameters": parameters}, Schema()))
    except text_format.ParseError as error:
        raise ConfigError(f"{where}:{error}") from None  # It starts with "line:column :".
    except json_format.ParseError as error:
        raise ConfigError(f"{where}: {error}") from None


def as_pbtxt(config: Json, **options: bool) -> str:
    """The reverse of `parse_config`. The options are those of protobuf's `MessageToString`."""
    from google.protobuf import json_format, text_format
    from tritonclient.grpc.model_config_pb2 import ModelConfig as Schema

    message = json_format.ParseDict(config, Schema())
    return str(text_format.MessageToString(message, as_utf8=True, **options))


@lru_cache(maxsize=256)
def _parsed(text: str) -> Any:
    """The parser is slow, and one command reads a config many times."""
    from google.protobuf import text_format
    from tritonclient.grpc.model_config_pb2 import ModelConfig as Schema

    return text_format.Parse(text, Schema())


def _as_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def _to_json(message: Any) -> Json:
    """Unlike protobuf's own JSON, Triton's has every default and writes sizes as numbers."""
    result: Json = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            item_field = field.message_type.fields_by_name["value"]
            result[field.name] = {str(key): _value(item_field, value[key]) for key in sorted(value)}
        elif hasattr(value, "extend"):
            result[field.name] = [_value(field, item) for item in value]
        elif not field.has_presence or message.HasField(field.name):
            result[field.name] = _value(field, value)
    return result


def _value(field: Any, value: Any) -> Any:
    if field.message_type:
        return _to_json(value)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return value


def fill_in(config: Json) -> Json:
    """Add what a server without a GPU adds to every config."""
    filled = parse_config(
        {"optimization": {}, "version_policy": {"latest": {"num_versions": 1}}, **config}
    )
    if "ensemble_scheduling" in filled:
        return filled
    for key in ("input_pinned_memory", "output_pinned_memory"):
        filled["optimization"].setdefault(key, {"enable": True})
    groups = filled["instance_group"] or parse_config({"instance_group": [{}]})["instance_group"]
    for index, group in enumerate(groups):
        numbered = f"{filled['name']}_{index}" if filled["instance_group"] else filled["name"]
        group["name"] = group["name"] or numbered
        group["count"] = group["count"] or 1
        group["kind"] = "KIND_CPU" if group["kind"] == "KIND_AUTO" else group["kind"]
    filled["instance_group"] = groups
    batching = filled.get("dynamic_batching")
    if batching is not None and not batching["preferred_batch_size"] and filled["max_batch_size"]:
        batching["preferred_batch_size"] = [filled["max_batch_size"]]
    return filled
