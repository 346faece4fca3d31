"""What shows how a network is fed: saved examples, the user's program, or their function."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from triton_python_model._repository.examples import recipes
from triton_python_model._repository.examples.fitting import (
    Example,
    as_planes,
    read_photo,
    refuse_a_blank,
)
from triton_python_model._repository.examples.function import FunctionError, OwnFunction
from triton_python_model._repository.examples.program import Program, ProgramError
from triton_python_model._repository.examples.replay import read_tensor
from triton_python_model._repository.examples.solver import NoRecipeError, solve
from triton_python_model._repository.guesses import Command
from triton_python_model._repository.network import Signature, texts_of
from triton_python_model._repository.onnx_file import external_files, read_model
from triton_python_model._repository.photos import made_photo
from triton_python_model._repository.settings import FUNCTION, PLACEMENT, with_solved
from triton_python_model._runs.terminal import report
from triton_python_model._tensors import Array, Size
from triton_python_model.backend.config import TensorSpec
from triton_python_model.errors import ConfigError
from triton_python_model.preprocess.extra_outputs import PIXEL_MASK, extra_output
from triton_python_model.preprocess.measuring import Rule
from triton_python_model.presets.kit import Settings

# Photo sizes that, at the usual input sizes, round both ways and leave odd and even margins.
_SIZES = ((613, 896), (427, 262), (84, 132), (1222, 753), (736, 1250), (488, 4093))
_LARGE = (2251, 3001)  # If the input grows with the photo, this may reveal an upper limit.
# A function is cheap to call, so it is tried at these sizes too.
_FURTHER = ((480, 640), (500, 500), (1080, 1920), (37, 23), (53, 409), (1001, 333), (375, 500))
_MOST_TIE_BREAKS, _FEWEST_PHOTOS, _KEPT = 3, 3, 2


class Evidence:
    def __init__(
        self,
        scratch: Path,
        command: Command,
        chosen: Mapping[str, str],
        files: Sequence[Sequence[Path]],
        program: str | None,
        function: str | None,
    ) -> None:
        self.scratch, self._command, self._files = scratch, command, files
        self._typed = recipes.parsed(chosen) if files or program or function else {}
        self.function = None if function is None else OwnFunction(function)
        self.program = None if program is None else Program(program, scratch)
        self._examples: list[Example] = []
        self._masks: list[tuple[Example, Array]] = []
        self._sizes: list[Size] = []
        self._notes: list[str] = []
        self._serves_the_function = self.is_of_another_graph = False

    def __bool__(self) -> bool:
        return bool(self._files or self.program or self.function)

    def network_file(self, named: Path | None) -> Path:
        """The file to serve: the one that the program loads, unless the user `named` another."""
        if not self.program:
            assert named
            return named
        photo = made_photo(self.scratch, _SIZES[0], 0)
        recorded, is_named = self.program.choose(photo, named, self._command)
        if is_named or not named:
            if named and read_model(named).metadata_props != read_model(recorded).metadata_props:
                return named  # It may have other class names.
            if not all((recorded.parent / name).exists() for name in external_files(recorded)):
                raise ConfigError(
                    "the program's network has its weights in other files. Give --onnx too."
                )
            return recorded
        self.is_of_another_graph = True
        self._notes.append(f"{named} gets the pixels that the program feeds its own network.")
        return named

    def examples(self, signature: Signature) -> list[Example]:
        """The user's saved examples, followed by those made from the sample photos."""
        if self._examples or not self:
            return self._examples
        for photo, file in self._files:
            planes = as_planes(read_tensor(file), str(file), signature)
            self._examples.append(Example(photo, str(file), read_photo(photo, self._typed), planes))
            refuse_a_blank(self._examples[-1])
        if self.program and not self.program.network:  # The network to serve is not an ONNX file.
            self.program.choose(made_photo(self.scratch, _SIZES[0], 0), None, self._command)
        if self.program or self.function:
            failures = list(filter(None, (self._ask(size, signature) for size in _SIZES)))
            if len(_SIZES) - len(failures) < _FEWEST_PHOTOS:
                raise failures[0]
            if max(self._examples[-1].size) > 0.9 * max(_SIZES[-1]):
                self._ask(_LARGE, signature)
            for size in _FURTHER if self.function else ():
                self._ask(size, signature, of_the_function=True)
        return self._examples

    @property
    def kept(self) -> list[Example]:
        """The examples that are saved in the repository."""
        return self._examples[: max(len(self._files), _KEPT)]

    def settle(
        self, signature: Signature, usual: Settings, *, has_positions: bool
    ) -> tuple[Settings, str]:
        """Return the settings with the pre-processing solved, and any question that is open."""
        if self.function:
            for example in self._examples:
                self.function.check_against(example, signature)
        try:
            solved, question = self._solve(signature, usual)
        except NoRecipeError as error:
            if not self.function:
                raise ConfigError(f"{error}\n{self._command.offer_a_function()}") from error
            solved, question = {}, ""
        self._serves_the_function = bool(self.function and (question or not solved))
        if self.function and self._serves_the_function:
            report(f"No settings give the pixels of {self.function.name}. Measuring its geometry.")
            self.function.check_that_a_copy_works(
                self._examples[0].photo, self.scratch / "function"
            )
            question, is_placed = "", PLACEMENT in self._typed
            solved = self.function.settings(signature, has_positions, is_placed)
        elif self.function:
            self._notes.append(
                f"Settings give the pixels of {self.function.name} at all {len(self._examples)} "
                "sizes tried, so they are served in its place."
            )
        settings = with_solved(usual, solved)
        self._check_masks(signature, settings)
        return settings, question

    @property
    def function_files(self) -> Mapping[str, bytes]:
        return self.function.files if self.function and self._serves_the_function else {}

    def remarks(self, repository: Path) -> list[str]:
        lines = list(self._notes)
        if self.program and (others := self.program.other_networks()):
            lines.append(f"The program also loads {', '.join(others)}, which this does not serve.")
        function = self.function if self.function_files else None
        if function and (packages := ", ".join(function.lacking(repository))):
            lines.append(f"{function.name} needs {packages}. Add that to the Dockerfile.")
        return lines

    def _solve(self, signature: Signature, usual: Settings) -> tuple[Settings, str]:
        """Solve for the recipe. If several fit, add an example whose size tells them apart."""
        if self._sizes:
            report(f"Solving for the recipe, from {len(self._examples)} photos.")
        for further in range(_MOST_TIE_BREAKS, -1, -1):
            solved, question, size = solve(self._examples, signature, usual, self._typed)
            if not (further and size and self._sizes) or size in self._sizes:
                break
            self._ask(size, signature, of_the_function=bool(self.function))
        return solved, question

    def _ask(
        self, size: Size, signature: Signature, *, of_the_function: bool = False
    ) -> ConfigError | None:
        """Add an example. The user's code may refuse some sizes, but not the first."""
        file = made_photo(self.scratch, size, len(self._sizes))
        photo, mask = read_photo(file, {}), None
        self._sizes.append(size)
        try:
            if self.function and (of_the_function or not self.program):
                name = f"what {self.function.name} first gave"
                planes = self.function.planes(photo, signature)
            else:
                assert self.program
                name = "what the program fed the network"
                planes, mask = self.program.fed(file, signature)
        except (ProgramError, FunctionError) as error:
            if size == _SIZES[0]:
                raise
            report(f"note: left out, since {error}")
            return error
        self._examples.append(example := Example(file, name, photo, planes))
        if size == _SIZES[0]:
            refuse_a_blank(example)
        self._masks += [] if mask is None else [(example, mask)]
        return None

    def _check_masks(self, signature: Signature, settings: Settings) -> None:
        recipe = recipes.parsed(texts_of(settings))
        for example, theirs in self._masks:
            size = example.photo.height, example.photo.width
            if FUNCTION in recipe:
                geometry = Rule.parse(recipe[PLACEMENT]).geometry(size, example.size)
            else:
                recipe.setdefault("size", example.size)
                geometry = recipes.Levels(recipe, signature.channels).place(size)
            ours = extra_output(TensorSpec(PIXEL_MASK, "TYPE_FP32", theirs.shape[-2:]), geometry)
            if not np.all(ours == theirs):
                raise ConfigError(
                    f"for {example.photo_file.name}, the program's {PIXEL_MASK} is not 1 on the "
                    "image and 0 on its padding, as the served mask would be. Write the "
                    "repository by hand, as docs/hooks.md shows."
                )
