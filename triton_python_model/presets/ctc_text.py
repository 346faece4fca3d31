"""A network that reads one cropped line: a plate, a meter, a code, or PP-OCR's recogniser."""

import re
from collections.abc import Mapping

import numpy as np

from triton_python_model import Context, Inputs, Parameter, PostOcrModel, Setting, Texts
from triton_python_model.errors import ConfigError
from triton_python_model.labels import Labels
from triton_python_model.ops.scores import above, are_probabilities, finite, probabilities, softmax
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Shape

_EXPECTED = kit.Expected(1, "[steps, characters], with the batch axis first or second")
_CODE_POINT = re.compile(r"U\+([0-9A-F]{4,5})")  # A label file cannot hold a space as it is.
_NAMES_THE_BLANK = re.compile(r"\W*(ctc)?_?blank\W*", re.IGNORECASE)
_WIDEST = 200  # In heights. A network's memory may grow with the square of the width.


class CtcText(PostOcrModel):
    """Takes CTC scores [steps, characters], and gives one line of text that covers the image.

    The labels are the characters, without the blank.
    """

    blank = Setting(str, choices=("first", "last"), required=True)
    softmax = Setting(bool, False)

    confidence = Parameter(float, 0.0, minimum=0, maximum=1)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, _fits)
        names = kit.labels_of(self).names
        alphabet = [_CODE_POINT.sub(lambda code: chr(int(code[1], 16)), name) for name in names]
        if not alphabet or not all(alphabet):
            raise ConfigError("list a character on each line of labels.txt. A space is U+0020.")
        kit.check_alphabet(alphabet)
        self.characters = ["", *alphabet] if self.blank == "first" else [*alphabet, ""]

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Texts:
        (tensor,) = kit.tensors_of(self, inputs)
        kit.labels_of(self).expect(tensor.shape[-1] - 1)
        steps = finite(tensor).reshape(-1, tensor.shape[-1])
        steps = softmax(steps) if self.softmax else probabilities(steps, "the characters' scores")
        text, score = kit.read_ctc(steps, self.characters, reading_order=True)
        if not text.strip() or not len(above(score, context.parameters["confidence"])):
            return Texts.empty()
        box = kit.geometry_of(context).visible_box
        return Texts(xyxy=np.array([box]), texts=np.array([text], object), scores=np.array([score]))


def _fits(shape: Shape) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and bool({1, -1} & set(shape[:2])))


def _read(network: kit.Network) -> kit.Reading | None:
    output, (height, width) = network.outputs[0], network.input_size
    listed = network.metadata.get("character", "").replace("\r\n", "\n").strip("\n")
    widens = any(tensor.shape[-2:] == (height, -1) for tensor in network.inputs.values())
    is_low = height <= 64 and (widens or height <= width / 2)
    may_be_a_line = listed or is_low or "blank" in network.chosen
    if len(network.outputs) != 1 or output.length or not (_fits(output.shape) and may_be_a_line):
        return None
    if not (listed or network.labels):
        raise ConfigError("it does not list its characters. Pass them as --labels, one a line.")
    given = [name or " " for name in network.labels] or listed.split("\n")
    if not network.labels and output.shape[-1] == len(given) + 2:  # Paddle does not list its space.
        given.append(" ")
    names = _alphabet(given, output.shape[-1], "--labels" if network.labels else "the metadata")
    shown: dict[str, object] = {}
    if output.values is not None:
        steps = output.values.reshape(-1, output.shape[-1])
        shown["softmax"] = not are_probabilities(steps)
        # The test run's photo has no text, so most steps are blanks.
        for place, column in (("first", 0), ("last", steps.shape[1] - 1)):
            shown |= {"blank": place} if np.mean(steps.argmax(axis=1) == column) > 0.5 else {}
    if "blank" not in shown and "blank" not in network.chosen:
        raise ConfigError("cannot infer the CTC blank. Pass --set blank=first or blank=last.")
    # Only PP-OCR's recognisers list their characters and have a dynamic width. All share a recipe.
    is_paddles = listed and [t.shape[1::2] for t in network.inputs.values()] == [(3, -1)]
    pixels = kit.preprocessing_from(
        "PP-OCR's recipe" if is_paddles else kit.ASSUMED,
        resize="fixed_height",
        size=(height, min(width, 320)),
        pad_value=128,
        antialias=False,
        channel_order="bgr",
        mean=0.5,
        std=0.5,
    )
    settings = pixels | kit.settings_from(kit.TRIAL, **shown)
    settings |= kit.settings_from(
        "one line", max_resized_pixels=_WIDEST * height**2, background="auto"
    )
    # Otherwise it may be a reader with attention, whose doubled letters we would drop.
    evidence = "it lists its characters as PP-OCR's readers do" if listed else None
    return kit.Reading(evidence, [output], settings, names)


def _alphabet(given: list[str], class_count: int, source: str) -> Labels:
    """Return the characters as labels. `given` may be one line of them, and may name the blank."""
    characters = list(given[0]) if len(given) == 1 else given
    characters = [name for name in characters if not _NAMES_THE_BLANK.fullmatch(name)]
    if class_count not in (-1, len(characters) + 1):
        raise ConfigError(
            f"{source} has {len(characters)} characters, but the network has {class_count - 1} "
            "besides its blank. Pass as --labels those that it was trained on, one a line. Write a "
            "space as U+0020; PP-OCR's dictionaries need that as a last line."
        )
    codes = (re.sub(r"\s", lambda space: f"U+{ord(space[0]):04X}", name) for name in characters)
    return Labels(tuple(codes), source)


PRESET = kit.Preset("a reader of one line of text", CtcText, _EXPECTED.text, _read)
