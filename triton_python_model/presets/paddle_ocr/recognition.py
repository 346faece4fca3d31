"""Telling PP-OCR's three ONNX files apart, in whatever order they come."""

from triton_python_model.errors import ConfigError
from triton_python_model.presets import kit
from triton_python_model.presets.paddle_ocr import ALPHABET_FILE, ROLES, PaddleOcr
from triton_python_model.presets.paddle_ocr.lines import characters_for, split_alphabet

_ROLE_BY_RANK = {4: "detection", 3: "recognition", 2: "direction"}
_EXPECTS = (
    "a detection network [n, 1, h, w], a recognition network [n, steps, characters] and, if you "
    "have one, a direction network [n, 2]. Each takes one FP32 image [n, 3, h, w]"
)


def _assemble(parts: kit.Parts) -> kit.Assembly | None:
    networks = parts.networks
    by_role = {_role(network): file for file, network in networks.items()}
    if len(by_role) < len(networks) or None in by_role or not by_role.keys() >= set(ROLES[:2]):
        return None
    files = {role: by_role[role] for role in ROLES if role in by_role}
    recogniser = networks[files["recognition"]]
    text = parts.labels or recogniser.metadata.get("character")
    if not text:
        raise ConfigError(
            f"{files['recognition']} does not list its characters. Pass the dictionary that it was "
            "trained with as --labels: one character a line."
        )
    alphabet = split_alphabet(text.replace("\r\n", "\n"))
    (image,), (steps,) = recogniser.inputs.values(), recogniser.outputs
    if steps.shape[-1] > 0:
        characters_for(alphabet, steps.shape[-1])
    inputs = [name for file in files.values() for name in networks[file].inputs]
    source, height = ("the files", image.shape[2]) if image.shape[2] > 0 else (kit.DEFAULT, 48)
    settings = kit.settings_from("the files", network_inputs=inputs)
    settings |= kit.settings_from(source, line_height=height)
    summary = [
        "is PP-OCR (paddle-ocr).",
        *(f"{file} is for {role}" for role, file in files.items()),
        f"{len(alphabet)} characters ({'--labels' if parts.labels else 'the metadata'})",
    ]
    own_files = {ALPHABET_FILE: "".join(f"{character}\n" for character in alphabet)}
    return kit.Assembly("ocr", "\n  ".join(summary), settings, files, own_files, extra="ocr")


def _role(network: kit.Network) -> str | None:
    if len(network.inputs) != 1 or len(network.outputs) != 1:
        return None
    (image,), (output,) = network.inputs.values(), network.outputs
    if image.data_type != "TYPE_FP32" or len(image.shape) != 4 or image.shape[1] not in (3, -1):
        return None
    role = _ROLE_BY_RANK.get(len(output.shape))
    # The two larger networks get inputs of every width.
    is_possible = {
        "detection": output.shape[1:2] in ((1,), (-1,)) and image.shape[2:] == (-1, -1),
        "recognition": image.shape[3] == -1,
        "direction": output.shape[-1:] == (2,),
    }
    return role if role and is_possible[role] else None


def _read(network: kit.Network) -> None:
    if _role(network) == "detection" and network.outputs[0].operator == "Sigmoid":
        raise ConfigError(
            "its detection network needs the recognition network, as a second --onnx."
        )


PRESET = kit.Preset("PP-OCR", PaddleOcr, _EXPECTS, _read, _assemble)
