"""No guess is written without `--assume`. A refusal gives the commands that would go through."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from triton_python_model._repository.examples.recipes import OF_PIXELS
from triton_python_model.errors import ConfigError
from triton_python_model.presets.kit import ASSUMED, Settings

_SAVE_A_TENSOR = (
    'Where your own code feeds the network x for a colour photo, add np.save("{file}", x), or '
    "x.cpu().numpy() for torch. Then run:"
)


@dataclass(frozen=True)
class Command:
    """The one that the user typed, without the program's name."""

    words: Sequence[str]
    may_assume: bool

    def plus(self, *flags: str) -> str:
        """As a line to paste, with more flags."""
        return f"    {shlex.join(['triton-model', *self.words, *flags])}"

    def refuse_guesses(self, settings: Settings, question: str | None) -> None:
        """`question` is what the examples leave open. It is None where no example can be given."""
        guesses = {name: c.value for name, c in settings.items() if c.source == ASSUMED}
        if not guesses or self.may_assume:
            return
        pairs = [f"{name}={value}" for name, value in guesses.items()]
        lines = [
            "nothing states these settings, and a wrong one gives wrong answers, so nothing was "
            f"written:\n  {' '.join(pairs)}"
        ]
        if question is not None and guesses.keys() & OF_PIXELS:
            given = sum(word == "--example" for word in self.words)
            photo, tensor = (f"{stem}{given + 1 if given else ''}" for stem in ("photo", "input"))
            lines += [
                f"{question} {_SAVE_A_TENSOR.format(file=f'{tensor}.npy')}".lstrip(),
                self.plus("--example", f"{photo}.jpg", f"{tensor}.npy"),
            ]
        lines += [
            "If you know them, put the right values in this:",
            self.plus(*(word for pair in pairs for word in ("--set", pair))),
            "To serve the guesses all the same:",
            self.plus("--assume"),
        ]
        raise ConfigError("\n".join(lines))
