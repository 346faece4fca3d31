"""No guess is written without `--assume`. The error suggests commands that would succeed."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from triton_python_model._repository.settings import OF_PIXELS
from triton_python_model.errors import ConfigError
from triton_python_model.presets.kit import ASSUMED, Settings

_SAVE_A_TENSOR = (
    'Or, where your own code feeds the network x for a colour photo, add np.save("{file}", x), or '
    "x.cpu().numpy() for torch. Then run:"
)


@dataclass(frozen=True)
class Command:
    """The command that the user typed, without the program's name."""

    words: Sequence[str]
    may_assume: bool

    def plus(self, *flags: str) -> str:
        """The command with more flags, as a line to paste."""
        return f"    {shlex.join(['triton-model', *self.words, *flags])}"

    def without(self, *flags: str) -> "Command":
        """The command without these flags, each of which takes one value."""
        before = [None, *self.words]
        kept = (
            word
            for word, previous in zip(self.words, before, strict=False)
            if word.partition("=")[0] not in flags and previous not in flags
        )
        return replace(self, words=list(kept))

    def offer_a_function(self) -> str:
        return (
            "To serve a function of yours, from a Pillow image to the network's input:\n"
            + self.plus("--preprocess", "FILE:FUNCTION")
        )

    def refuse_guesses(self, settings: Settings, question: str | None) -> None:
        """Raise ConfigError if a setting is a guess, unless `--assume` was given.

        `question` is what the examples leave open. It is None where no example can be given.
        """
        guesses = {name: c.value for name, c in settings.items() if c.source == ASSUMED}
        if not guesses or self.may_assume:
            return
        pairs = [f"{name}={value}" for name, value in guesses.items()]
        lines = [
            "nothing states these settings, and a wrong one gives wrong answers, so nothing was "
            f"written:\n  {' '.join(pairs)}"
        ]
        lines += [question] if question else []
        is_of_pixels = question is not None and guesses.keys() & OF_PIXELS
        if is_of_pixels and self == self.without("--from-command"):
            given = sum(word == "--example" for word in self.words)
            photo, tensor = (f"{stem}{given + 1 if given else ''}" for stem in ("photo", "input"))
            lines += [
                "If a program of yours runs this network with ONNX Runtime, run:",
                self.plus("--from-command", "python PROGRAM.py {photo}"),
                _SAVE_A_TENSOR.format(file=f"{tensor}.npy"),
                self.plus("--example", f"{photo}.jpg", f"{tensor}.npy"),
            ]
        lines += [
            "If you know the right values, put them in this command:",
            self.plus(*(word for pair in pairs for word in ("--set", pair))),
            "To serve the guesses anyway:",
            self.plus("--assume"),
            *[self.offer_a_function()] * bool(is_of_pixels),
        ]
        raise ConfigError("\n".join(lines))
