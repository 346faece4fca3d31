"""`--from-command`: the recipe of the user's unchanged program."""

import os
import re
import shlex
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.new.creating import faults, new, parameters
from tests.new.own_code import JPEG_LETTERBOX, PLAIN, RUN, assert_same_pixels, function, program
from tests.support.networks import constant_network, yolo_head
from tests.support.processes import is_running, wait_until
from triton_python_model._cli import main
from triton_python_model._repository.examples import program as programs
from triton_python_model.errors import ConfigError

pytestmark = pytest.mark.slow
LOGITS = {"logits": np.float32([[-1, 3, 2]])}
MULTIPLE = "image = image.resize([side + -side % 32 for side in image.size], Image.BILINEAR)"
ROUNDED_CROP = """
width, height = (round(side * (73 / min(image.size))) for side in image.size)
left, top = (width - 64) // 2, (height - 64) // 2
image = image.resize((width, height), Image.BILINEAR).crop((left, top, left + 64, top + 64))
"""
GREY_LINE = """
width = 32 * image.width // image.height
image = image.resize((width, image.height), Image.LANCZOS).resize((width, 32), Image.LANCZOS)
image = image.convert("L")
"""


@pytest.fixture(autouse=True)
def a_users_folder(tmp_path, monkeypatch):
    """Afterwards, no temporary file may be left."""
    (scratch := tmp_path / "temporary").mkdir()
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    constant_network(Path("n.onnx"), LOGITS)
    yield
    assert list(scratch.iterdir()) == []


def made_from(command, *flags):
    return new(Path("made"), "--from-command", command, *flags, assume=False)


def refusal(command, *flags):
    with pytest.raises(ConfigError) as caught:
        made_from(command, *flags)
    assert not Path("made").exists()
    return str(caught.value)


@pytest.mark.parametrize(
    ("steps", "shape", "setting"),
    [
        (MULTIPLE, (1, 3, "h", "w"), ("size_multiple", "32")),
        (ROUNDED_CROP, (1, 3, 64, 64), ("round_long_edge", "true")),
        (GREY_LINE, (1, 1, 32, "w"), ("grey_after_resize", "true")),
    ],
    ids=["multiple", "crop", "grey"],
)
def test_makers_recipes_become_settings(steps, shape, setting):
    constant_network(Path("n.onnx"), LOGITS, shape=shape)
    command, to_tensor = program(steps)
    made = made_from(command, "--preset=softmax-classification")
    assert setting in parameters(made / "pre").items()
    assert_same_pixels(made / "pre", to_tensor)


def test_it_shows_its_progress_and_leaves_only_the_repository(capsys):
    overwrites = f"{RUN}\nopen(sys.argv[1], 'w'); open(sys.argv[1] + '.txt', 'w')"
    overwrites += "\nassert 'triton_python_model' not in sys.modules"
    command, to_tensor = program(run=overwrites)
    made = made_from(command, "--device=cpu")
    printed = capsys.readouterr()
    assert printed.err.count("Running the program on photo_") == 6 and "Solving" in printed.err
    assert "Assumed" not in printed.out and faults(made) == []
    assert sorted(os.listdir()) == ["made", "n.onnx", "program.py"]
    assert len(list(made.glob("ensemble/example_*.npy"))) == 2
    assert_same_pixels(made / "ensemble", to_tensor)


def test_copies_blanks_and_warm_ups_are_told_from_the_photo():
    constant_network(Path("n.onnx"), LOGITS, shape=("n", 3, 64, 64))
    runs = """
ramp = np.linspace(0, 1, x.size, dtype='f').reshape(x.shape)
for warm_up in (x * 0, np.random.random(x.shape).astype('f'), ramp):
    session.run(None, {'images': warm_up})
for _ in range(100):
    session.run(output_names=None, input_feed={'images': x.repeat(3, 0)})
"""
    command, to_tensor = program(run=runs)
    assert_same_pixels(made_from(command) / "pre", to_tensor)


def test_a_bound_input_a_deleted_file_and_the_environments_own_start_up(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import builtins; builtins.SIDE = 64")
    monkeypatch.setenv("PYTHONPATH", "site")
    runs = """
binding = session.io_binding()
binding.bind_cpu_input('images', x)
binding.bind_output('logits')
session.run_with_iobinding(binding)
__import__('os').remove('copy.onnx')
"""
    load = "__import__('shutil').copy('n.onnx', 'copy.onnx')"
    command, _ = program(PLAIN.replace("64", "SIDE"), runs, load)
    made = made_from(command)
    assert (made / "infer/1/model.onnx").read_bytes() == Path("n.onnx").read_bytes()
    assert parameters(made / "pre")["resize"] == "stretch"


@pytest.mark.parametrize("flags", [[], ["--onnx=n.onnx"]])
@pytest.mark.few("flags1")
def test_the_graph_is_served_as_the_program_loads_it(flags):
    constant_network(Path("n.onnx"), LOGITS, shape=(10, 3, 32, 32))
    constant_network(Path("freed.onnx"), LOGITS, shape=(1, 3, 64, 64))
    command, to_tensor = program(load="open('freed.onnx', 'rb').read()")
    made = made_from(command, *flags)
    assert (made / "infer/1/model.onnx").read_bytes() == Path("freed.onnx").read_bytes()
    assert_same_pixels(made / "pre", to_tensor)


def test_several_networks_are_named_and_each_command_serves_its_own(capsys):
    constant_network(Path("second.onnx"), {"logits": np.float32([[-1, 3]])}, shape=(1, 3, 32, 32))
    second = "onnxruntime.InferenceSession('second.onnx').run(None, {'images': x[..., :32, :32]})"
    command, _ = program(run=f"{RUN}\n{second}\nprint('two faces')")
    message = refusal(command)
    assert "runs 2 networks" in message and "| two faces" in message
    assert "second.onnx, with images [1, 3, 32, 32]" in message
    first, _ = re.findall("^    triton-model (.*)", message, re.MULTILINE)
    assert main(shlex.split(first)) == 0
    assert Path("made/infer/1/model.onnx").read_bytes() == Path("n.onnx").read_bytes()
    assert re.search("also loads .*second.onnx", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (f"{RUN}\nprint('so far'); 1 / 0", r"(?s)status 1 .*\| so far.*\| ZeroDivisionError"),
        ("input()", "EOFError"),
        ("print('with torch')", r"(?s)never ran an InferenceSession.*\| with torch"),
        ("print('x' * 10**7); sys.exit(3)", r"(?s)status 3 .{1900,2100}$"),
        (f"{RUN}\nx = x[..., ::-1].copy()\n{RUN}", "feeds the network 2 pictures: 64 x 64, 64"),
        (f"x = x * 0\n{RUN}", "fed no picture"),
        (f"x = x ** 2\n{RUN}", "(?s)no recipe turns.*--preprocess FILE:FUNCTION$"),
    ],
)
def test_a_program_that_shows_nothing_gets_its_own_output(run, message):
    assert re.search(message, refusal(program(run=run)[0]))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("python program.py photo.jpg", "needs {photo}"),
        ("python 'program.py {photo}", "No closing quotation"),
        ("A=1 python program.py {photo}", "cannot start 'A=1'"),
    ],
)
def test_a_bad_command(command, message):
    assert message in refusal(command)


def test_no_shell_runs():
    command, _ = program(run="sys.exit(repr(sys.argv[2:]))")
    assert "['$HOME', '>', 'a b']" in refusal(f"{command} $HOME > 'a b'")


def test_one_that_hangs_is_ended_with_its_children(monkeypatch):
    monkeypatch.setattr(programs, "MOST_SECONDS", 2)
    message = refusal("sh -c 'sleep 60 & echo child $!; wait' {photo}")
    assert "stopped after 2 seconds" in message
    child = int(re.search(r"\| child (\d+)", message)[1])
    wait_until(lambda: not is_running(child))


def test_a_size_that_the_program_refuses_is_left_out(capsys):
    command, to_tensor = program(f"assert min(image.size) > 100, 'too small'\n{PLAIN}")
    assert_same_pixels(made_from(command) / "pre", to_tensor, [(640, 427)])
    assert re.search("(?s)left out.*too small", capsys.readouterr().err)


@pytest.mark.parametrize(
    "steps",
    [
        f"image = ImageOps.autocontrast(image)\n{PLAIN}",
        f"image = ImageOps.invert(image) if np.mean(image) > 160 else image\n{PLAIN}",
    ],
)
def test_a_step_that_only_some_photos_get_is_no_setting(steps):
    assert "no recipe turns" in refusal(program(steps)[0])


def test_another_jpeg_decoder_is_named():
    constant_network(Path("n.onnx"), LOGITS, shape=(1, 1, 256, 256))
    steps = "image.draft('L', None)\nimage = image.resize((256, 256), Image.NEAREST)"
    assert "Another JPEG decoder" in refusal(program(steps)[0])


@pytest.mark.breadth
def test_a_bound_that_only_a_large_photo_meets_is_seen():
    constant_network(Path("n.onnx"), LOGITS, shape=(1, 3, "h", "w"))
    command, _ = program("image = image.reduce(2) if min(image.size) > 2000 else image")
    assert "3001 x 2251 to 1501 x 1126" in refusal(command)


def test_a_value_that_the_program_overrides_is_not_dropped():
    graph = """<ir_version: 8, opset_import: ["" : 17]>
    g (float[1, 3, 64, 64] images, float[1, 2] z = {-1, 3}) => (float[1, 2] logits)
    { logits = Identity(z) }"""
    onnx.save(onnx.parser.parse_model(graph), "n.onnx")
    run = "session.run(None, {'images': x, 'z': np.float32([[3, -1]])})"
    assert "also feeds the network 'z'" in refusal(program(run=run)[0])


def test_a_named_file_with_the_same_weights_keeps_its_class_names():
    constant_network(Path("named.onnx"), LOGITS, metadata={"names": "['a', 'b', 'c']"})
    made = made_from(program()[0], "--onnx=named.onnx")
    assert (made / "post/labels.txt").read_text() == "a\nb\nc\n"


def test_other_weights_are_not_fed_at_the_programs_size():
    constant_network(Path("larger.onnx"), {"logits": np.float32([[1, -1]])}, shape=(1, 3, 96, 96))
    assert "takes [1, 3, 96, 96]" in refusal(program()[0], "--onnx=larger.onnx")


def test_a_mask_that_is_not_ours_is_refused():
    graph = """<ir_version: 8, opset_import: ["" : 17]>
    g (float[1, 3, 64, 64] images, int64[1, 64, 64] pixel_mask) => (float[1, 2] logits)
    <float[1, 2] z = {-1, 3}> { logits = Identity(z) }"""
    onnx.save(onnx.parser.parse_model(graph), "n.onnx")
    ones = "session.run(None, {'images': x, 'pixel_mask': np.ones((1, 64, 64), int)})"
    padded = "image = ImageOps.pad(image, (64, 64), Image.BILINEAR, centering=(0, 0))"
    assert "pixel_mask is not 1 on the image" in refusal(program(padded, ones)[0])
    assert faults(made_from(program(run=ones)[0])) == []


@pytest.mark.parametrize(
    ("steps", "ending", "message"),
    [
        (JPEG_LETTERBOX, "return x[::-1]", "its channels are in the other order"),
        (JPEG_LETTERBOX.replace("(1, 1)", "(0, 0)"), "return x", "off by up to"),
    ],
    ids=["order", "corner"],
)
@pytest.mark.few("order")
def test_a_function_must_give_the_programs_pixels(steps, ending, message):
    command, to_tensor = program(JPEG_LETTERBOX)
    assert message in refusal(command, "--preprocess", function(steps, ending)[0])
    made = made_from(command, "--preprocess", function(JPEG_LETTERBOX)[0])
    assert_same_pixels(made / "pre", to_tensor)


@pytest.mark.parametrize("named", [False, True])
def test_update_takes_the_programs_network_or_its_recipe_for_a_named_one(named):
    metadata = {"task": "detect", "names": "['cat', 'dog']"}
    for file, scale in (("old.onnx", 1), ("n.onnx", 0.999), ("named.onnx", 0.998)):
        constant_network(Path(file), {"y": yolo_head() * np.float32(scale)}, metadata=metadata)
    made = new(Path("made"), "--onnx=old.onnx", assume=False)
    command, to_tensor = program()
    assert main(["update", "made", "--from-command", command, *["--onnx=named.onnx"] * named]) == 0
    weights = Path("named.onnx" if named else "n.onnx").read_bytes()
    assert (made / "infer_v2/1/model.onnx").read_bytes() == weights
    assert_same_pixels(made / "pre_v2", to_tensor)


def test_another_backends_network_gets_the_programs_recipe():
    Path("plan/1").mkdir(parents=True)
    Path("plan/1/model.plan").write_bytes(b"engine")
    Path("plan/config.pbtxt").write_text(
        'platform: "tensorrt_plan" max_batch_size: 4\n'
        'input { name: "x" data_type: TYPE_FP32 dims: [3, 64, 64] }\n'
        'output { name: "y" data_type: TYPE_FP32 dims: [3] }'
    )
    command, to_tensor = program(ROUNDED_CROP)
    flags = ["--config=plan/config.pbtxt", "--preset=softmax-classification", "--set=softmax=true"]
    assert_same_pixels(made_from(command, *flags) / "pre", to_tensor)
