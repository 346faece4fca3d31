"""`new --device gpu` frees a batch of 1 only where each image then gets its own answer."""

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.new.creating import new
from tests.support.weights import update
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model._repository.new import onnx_network
from triton_python_model.backend.onnx_session import open_session

# The output's dims, the constants, and the nodes from `x`, which is [1, 3, 4, 4], to `y`.
FREED = {
    "no constant": ("1,3,4,4", "", "y = Relu(x)"),
    "a whole shape": ("1,3,16", "int64[3] s = {1, 3, 16}", "y = Reshape(x, s)"),
    "a shape with -1": ("1,3,16", "int64[3] s = {1, 3, -1}", "y = Reshape<allowzero=1>(x, s)"),
    "a shape in a node": ("1,48", "", "s = Constant<value = int64[2] {1, 48}>() y = Reshape(x, s)"),
    "windows": (
        "1,48",
        "int64[2] s = {3, 16}, int64[2] t = {1, 48}",
        "w = Reshape(x, s) p = Softmax(w) y = Reshape(p, t)",
    ),
    "a shape that weights share": (
        "1,3,1",
        "int64[3] s = {1, 3, -1}, float[3] v = {1, 2, 3}",
        "w = Reshape(v, s) r = Reshape(x, s) m = ReduceMean<axes=[2]>(r) y = Mul(m, w)",
    ),
    "sizes": ("1,3,8,8", "int64[4] s = {1, 3, 8, 8}", "y = Resize(x, , , s)"),
    "a class token": (
        "1,4,2",
        "int64[3] s = {1, 3, 2}, float[1,1,2] token = {5, 6}",
        "m = MaxPool<kernel_shape=[4,2], strides=[4,2]>(x) r = Reshape(m, s) "
        "y = Concat<axis=1>(token, r)",
    ),
}
KEPT = {
    "scaled by the batch's brightest": ("1,3,4,4", "", "m = ReduceMax(x) y = Div(x, m)"),
    "less the batch's darkest": ("1,3,4,4", "", "m = ReduceMin(x) y = Sub(x, m)"),
    "a trace of the batch's mean": (
        "1,3,4,4",
        "float little = {0.0001}",
        "m = ReduceMean(x) t = Mul(m, little) y = Add(x, t)",
    ),
    "quantised as one": (
        "1,3,4,4",
        "",
        "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
    ),
    "rows mixed": (
        "1,48",
        "int64[2] s = {1, 48}",
        "t = Transpose<perm=[1,0,2,3]>(x) y = Reshape(t, s)",
    ),
    "only the first": ("1,3,4,4", "int64[1] first = {0}", "y = Gather(x, first)"),
    "squeezed": ("1,3,4,4", "int64[1] a = {0}", "s = Squeeze(x, a) y = Unsqueeze(s, a)"),
    "blind": ("1,3,4,4", "float zero = {0}", "y = Mul(x, zero)"),
    "a branch that no photo takes": (
        "1,3,4,4",
        "float huge = {9}",
        "m = ReduceMax<keepdims=0>(x) c = Greater(m, huge) y = If(c) <"
        "then_branch = a () => (float[] p) { p = Neg(x) }, "
        "else_branch = b () => (float[] q) { q = Identity(x) }>",
    ),
}


def saved(file, dims, constants, nodes):
    graph = f"g (float[1,3,4,4] x) => (float[{dims}] y) {f'<{constants}>' * bool(constants)}"
    text = f'<ir_version: 8, opset_import: ["": 17]> {graph} {{ {nodes} }}'
    onnx.save(onnx.parser.parse_model(text), file)
    return file


def made_of(file):
    flags = ["--task=embedding", "--set=divide_by=1", "--device=gpu"]
    return new(file.with_name("made"), "--onnx", file, *flags)


def limits(made, network="infer"):
    return [ModelFolder.read(made / n).config["max_batch_size"] for n in ("ensemble", network)]


@pytest.mark.parametrize("name", FREED)
def test_our_copy_gives_each_image_the_originals_answer(name, tmp_path, capsys):
    file = saved(tmp_path / "net.onnx", *FREED[name])
    before, made = file.read_bytes(), made_of(file)
    assert "Our copy takes any" in capsys.readouterr().out
    assert (limits(made), file.read_bytes()) == ([8, 8], before)
    images = np.random.default_rng(0).integers(0, 256, (5, 4, 4, 3), np.uint8)
    original, planes = open_session(file), np.float32(images.transpose(0, 3, 1, 2))
    expected = np.concatenate([original.run(None, {"x": one[None]})[0] for one in planes])
    (found,) = open_session(made / "infer/1/model.onnx").run(None, {"x_uint8": images})
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", KEPT)
def test_it_stays_at_one_where_the_trial_proves_nothing(name, tmp_path, capsys):
    made = made_of(saved(tmp_path / "net.onnx", *KEPT[name]))
    assert "could not be freed" in capsys.readouterr().out
    assert limits(made) == [1, 0]


def test_each_version_has_its_own_trial(tmp_path):
    made = made_of(saved(tmp_path / "net.onnx", *KEPT["squeezed"]))
    for number, graph in ((2, FREED["no constant"]), (3, KEPT["quantised as one"])):
        update(made, "--onnx", saved(tmp_path / "new.onnx", *graph), "--accept-changes")
        assert limits(made, f"infer_v{number}") == {2: [8, 8], 3: [1, 0]}[number]
        assert ("dynamic_batching" in ModelFolder.read(made / f"infer_v{number}").config) == (
            number == 2
        )


@pytest.mark.parametrize("flags", [[], ["--device=gpu"]])
@pytest.mark.parametrize("batch", ["1", "n", "2"])
@pytest.mark.parametrize("extreme", ["ReduceMin", "ReduceMax"])
def test_an_extreme_that_most_photos_share_still_shows_that_images_mix(
    extreme, batch, flags, tmp_path
):
    """Clipped, any photo has both extremes, though a pale one has neither."""
    graph = f"g (float[{batch},3,224,224] x) => (float[{batch},3] y) <float low = {{0.2}}, "
    graph += f"float high = {{0.8}}> {{ c = Clip(x, low, high) m = {extreme}(c) d = Sub(c, m) "
    graph += "y = ReduceMean<axes=[2,3], keepdims=0>(d) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    onnx.save(model, tmp_path / "net.onnx")
    made = new(tmp_path / "made", "--onnx", tmp_path / "net.onnx", "--task=embedding", *flags)
    front, network = limits(made)
    assert front == 1 >= network


def test_a_freed_graph_is_checked_once_for_mixing_its_images(tmp_path, monkeypatch):
    calls, check = [], onnx_network.Tester.keeps_images_apart
    monkeypatch.setattr(
        onnx_network.Tester, "keeps_images_apart", lambda *a: calls.append(a) or check(*a)
    )
    made_of(saved(tmp_path / "n.onnx", *FREED["no constant"]))
    assert len(calls) == 1
