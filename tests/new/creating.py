"""Running `triton-model new` in a test's own process."""

from tests.support.networks import OUTPUTS, constant_network
from triton_python_model._cli import parse
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.templates import UNFILLED


def new(directory, *flags, assume=True):
    """A refusal is raised, and not printed. Made-up networks state no recipe, and need none."""
    arguments = parse(["new", str(directory), *map(str, flags), *["--assume"] * assume])
    assert arguments.main(arguments) == 0
    return directory


def faults(repository):
    """What `check` finds, bar a hook that is still to be filled in."""
    return [found for found in check_repository(repository) if UNFILLED not in found.message]


def create(tmp_path, outputs, *flags, **network):
    """A sound repository round a network that always gives `outputs`."""
    onnx = constant_network(tmp_path / "network.onnx", outputs, **network)
    made = new(tmp_path / "made", "--onnx", onnx, *flags)
    assert faults(made) == []
    return made


def create_for(tmp_path, preset, outputs=None):
    """For the one preset that needs them, the network has its characters."""
    metadata = {"character": "a\nb"} if preset == "ctc-text" else None
    return create(tmp_path, outputs or OUTPUTS[preset], "--preset", preset, metadata=metadata)


def parameters(model_folder):
    config = ModelFolder.read(model_folder).config
    return {key: value["string_value"] for key, value in config["parameters"].items()}
