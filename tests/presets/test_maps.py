"""Mattes and depth maps: their JSON, their place in the image, and what the tools do with them."""

import base64
import io
import json

import numpy as np
import onnx.parser
import pytest
from PIL import ExifTags, Image

from tests.new.creating import create, new
from tests.support.clips import make_clip
from tests.support.models import config, encoded, run_preset, specs_of
from tests.support.networks import constant_network, yolo_head
from tests.support.sides import caught
from triton_python_model import Depth, Geometry, Matte, load_model, parse_document, presets
from triton_python_model._cli import main
from triton_python_model.draw import draw
from triton_python_model.errors import InferenceError, ResultError
from triton_python_model.supervision import to_supervision
from triton_python_model.testing import assert_documents_close
from triton_python_model.video import read_frames

PLACES = {
    "stretch": [],
    "letterbox": ["--set=resize=letterbox"],
    "top_left": ["--set=resize=letterbox", "--set=pad_position=top_left"],
    "square": ["--set=resize=pad_square"],
    "crop": ["--set=resize=center_crop", "--set=crop_fraction=0.8"],
}


def redness(file, step=2):
    """A network whose map is the red of its input, at a lower resolution."""
    graph = f"""red (float[n,3,96,96] x) => (float[n,1,{96 // step},{96 // step}] y)
    <int64[1] first = {{0}}> {{
        red = Gather<axis=1>(x, first)
        y = AveragePool<kernel_shape=[{step},{step}], strides=[{step},{step}]>(red)
    }}"""
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), file)
    return file


def waves(height, width):
    """A smooth red, which differs under any flip or shift, and the image that has it."""
    y, x = np.mgrid[:height, :width] + 0.5
    red = 0.5 + 0.25 * np.sin(5 * x / width) + 0.2 * np.cos(4 * y / height)
    return red, np.dstack([np.rint(red * 255), x * 0, x * 0]).astype(np.uint8)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")
    file, made = redness(folder / "red.onnx"), folder / "models"
    new(made, "--onnx", file, "--preset=matte", "--name=matte", "--device=cpu")
    new(made, "--onnx", file, "--preset=depth", "--name=depth", "--set=max_map_pixels=100000")
    detector = constant_network(folder / "yolo.onnx", {"output0": yolo_head()})
    new(made, "--onnx", detector, "--name=find", "--device=cpu")
    for second in ("matte", "depth"):
        new(made, "--cascade", "find", second, f"--name=find_{second}")
    return made


def levels_of(result):
    (body,) = result.to_json().values()
    return Image.open(io.BytesIO(base64.b64decode(body.pop("png")))), body


def test_a_matte_is_an_8_bit_png():
    picture, rest = levels_of(Matte(alpha=[[0, 0.2], [1, 1.005]]))
    assert (picture.format, picture.mode, rest) == ("PNG", "L", {})
    assert np.asarray(picture).tolist() == [[0, 51], [255, 255]]


def test_depth_is_a_16_bit_png_in_which_0_has_no_value():
    picture, rest = levels_of(Depth(values=[[0.4, np.nan], [9.5, 4.95]]))
    assert rest == {"minimum": 0.4, "maximum": 9.5}
    assert np.asarray(picture).tolist() == [[1, 0], [65535, 32768]]


@pytest.mark.parametrize(
    "values",
    [[[-3e38, 3e38, 0]], [[7, 7]], [[np.nan]], np.random.default_rng(0).normal(size=(9, 7))],
)
def test_depth_comes_back_within_a_level(values):
    back = Depth.from_json(Depth(values=values).to_json()).values
    np.testing.assert_allclose(back, values, atol=np.nan_to_num(np.ptp(values)) / 65534)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Matte(alpha=[[0, np.nan]]), "a NaN or an infinity in alpha"),
        (lambda: Matte(alpha=[[0, 255]]), "alpha should be from 0 to 1, not from 0 to 255"),
        (lambda: Matte(alpha=np.zeros((1, 4, 4))), r"alpha must be numbers of shape \(h, w\)"),
        (lambda: Depth(values=[[np.inf]]), "Use NaN for an unknown depth"),
        (lambda: Matte.from_json({"matte": {"png": "bm8="}}), "is not a PNG"),
        (lambda: Matte(alpha=[[1]]).moved(1, 0), "cannot be moved"),
    ],
)
def test_bad_maps(make, message):
    with pytest.raises(ResultError, match=message):
        make()


def test_a_nan_from_the_network_fails_a_matte_and_is_a_hole_in_depth():
    geometry = Geometry.stretch((8, 8), (2, 2)).to_array()[None]
    tensors = {"y": np.float32([[[[1, np.nan], [0, 0.5]]]]), "geometry": geometry}
    found = run_preset(presets.ImageDepth, tensors).values
    np.testing.assert_allclose(found, [[1, np.nan], [0, 0.5]], atol=1e-4)
    with pytest.raises(InferenceError, match="a NaN or an infinity in the matte"):
        run_preset(presets.ImageMatte, tensors)


@pytest.mark.parametrize("preset", ["matte", "depth"])
@pytest.mark.parametrize("place", PLACES)
def test_it_covers_the_upright_image(preset, place, tmp_path):
    flags = ["--preset", preset, *PLACES[place]]
    made = new(tmp_path / "made", "--onnx", redness(tmp_path / "red.onnx"), *flags)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    with load_model(made / "ensemble") as model:
        for size in ((211, 333), (300, 170)):
            red, pixels = waves(*size)
            for file in (encoded(pixels), encoded(np.rot90(pixels), exif=exif)):
                (small,) = parse_document(model.predict(file))
                (full,) = parse_document(model.predict(file, parameters={"full_size": True}))
                (small, found) = (m.alpha if preset == "matte" else m.values for m in (small, full))
                assert 48 in small.shape or place == "crop"
                # The outermost cells are blended with padding, or lie beyond the crop.
                reach = (
                    0.41 * min(size) * np.ones(2) - 12
                    if place == "crop"
                    else np.array(size) / 2 - 12
                )
                inside = tuple(
                    slice(int(s / 2 - r), int(s / 2 + r)) for s, r in zip(size, reach, strict=True)
                )
                np.testing.assert_allclose(found[inside], red[inside], atol=0.012)
                if place == "crop":
                    np.testing.assert_equal(found[0], 0 if preset == "matte" else np.nan)


def test_a_full_size_map_obeys_its_limit(side):
    image = Image.new("RGB", (400, 251))
    assert parse_document(side["depth"].predict(image))[0].values.shape == (48, 48)
    error = caught(side["depth"].predict, image, parameters={"full_size": True})
    assert error.code == "INVALID_ARG"
    assert "400 x 251; the limit is 100,000 pixels (max_map_pixels)" in str(error)
    three = [Image.new("RGB", (400, 250))] * 3
    error = caught(side["depth"].predict, three, parameters={"full_size": True})
    assert "image 2: the request's maps may have 200,000 pixels in all" in str(error)


def test_as_a_cascades_second_step_it_says_which_part_it_covers(side):
    red, pixels = waves(256, 256)
    (found,) = parse_document(side["find_matte"].predict(pixels))
    (matte,) = found.attributes["matte"]
    assert matte.corners.tolist() == [[64, 96], [192, 96], [192, 160], [64, 160]]
    np.testing.assert_allclose(matte.resized((64, 128)).alpha, red[96:160, 64:192], atol=0.012)
    assert found.moved(1, 2).attributes["matte"][0].corners[0].tolist() == [65, 98]


@pytest.mark.parametrize("second", ["matte", "depth"])
def test_a_crops_map_is_drawn_in_its_place(repository, second):
    _, pixels = waves(512, 512)
    with load_model(repository / f"find_{second}") as model:
        is_changed = (
            np.asarray(draw(pixels, parse_document(model.predict(pixels))[0])) != pixels
        ).any(2)
    assert is_changed[200:312, 136:376].all()
    assert not is_changed[:, :100].any()


def test_the_tensor_form_and_what_it_cannot_hold():
    sizes = [(4, 4), (2, 4)]
    geometry = np.array([Geometry.placed(size, (4, 4), size).to_array() for size in sizes])
    tensors = {"y": np.full((2, 4, 4), 0.5, np.float32), "geometry": geometry}
    text = config(specs_of(tensors), {"alpha": ("FP32", [-1, -1])})
    with load_model(presets.ImageMatte, text, raise_errors=False) as model:
        assert model.infer({k: v[1:] for k, v in tensors.items()})["alpha"].shape == (1, 2, 4)
        with pytest.raises(InferenceError, match="cannot share a tensor"):
            model.infer(tensors)
    with pytest.raises(TypeError, match="takes one result that lists objects"):
        to_supervision(Matte(alpha=[[1]]))


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(waves(400, 600)[1]).save(tmp_path / "photo.jpg", quality=95)
    return tmp_path / "photo.jpg"


def test_a_mattes_picture_is_a_cut_out(repository, photo, tmp_path):
    run = ["run", str(repository), str(photo), "--model=matte", "--draw", str(tmp_path / "out")]
    assert (main(run), main(run)) == (0, 0)
    (file,) = (tmp_path / "out").iterdir()
    cut = np.asarray(Image.open(file))
    assert file.name == "photo.jpg.png"
    np.testing.assert_array_equal(cut[..., :3], Image.open(photo))
    np.testing.assert_allclose(
        cut[10:-10, 10:-10, 3], waves(400, 600)[0][10:-10, 10:-10] * 255, atol=4
    )
    Image.new("RGB", (1, 1)).save(file)
    assert main(run) == 1
    assert Image.open(file).size == (1, 1)


def test_depth_is_drawn_lighter_where_it_is_larger_under_its_scale():
    values = np.tile(np.linspace(2, 9, 600), (400, 1))
    values[300:] = np.nan
    picture = draw(np.zeros((400, 600, 3), np.uint8), Depth(values=values))
    grey = np.asarray(picture.convert("L"), int)
    assert (np.diff(grey[200, ::20]) > 0).all()
    assert picture.getpixel((50, 350)) == (128, 128, 128)
    assert (grey[:10, :300] != grey[200, :300]).mean() > 0.5


@pytest.mark.parametrize("model", ["matte", "depth"])
def test_on_a_video(repository, model, tmp_path, capfd):
    make_clip(tmp_path / "a.mp4", [waves(48, 64)[1]] * 3)
    run = ["run", repository, tmp_path / "a.mp4", "--model", model, "--draw", tmp_path / "out"]
    assert main(list(map(str, run))) == 0
    assert [
        model in json.loads(line)["task_outputs"][0] for line in capfd.readouterr().out.splitlines()
    ] == [True] * 3
    frames = [np.asarray(frame.image) for frame in read_frames(tmp_path / "out/a.mp4")]
    assert [frame.shape for frame in frames] == [(240, 320, 3)] * 3
    assert frames[0][..., 1].mean() > 40  # The clip itself has no green.


@pytest.mark.parametrize("kind", [Matte, Depth])
def test_comparing(kind, photo, tmp_path, capfd):
    def compared(first, second):
        for name, values in (("a", first), ("b", second)):
            entry = kind.from_tuple(values).to_json()
            line = {"source": str(photo), "task": kind.task, "task_outputs": [entry]}
            (tmp_path / name).write_text(json.dumps(line) + "\n")
        return main(
            ["compare", *(str(tmp_path / n) for n in "ab"), "--draw", str(tmp_path / "out")]
        )

    ramp = np.tile(np.linspace(0, 1, 300), (200, 1)) * (1 if kind is Matte else 80)
    assert compared(ramp, ramp[::2, :] * 0.996) == 0
    assert compared(ramp, ramp * 0.9) == 1
    assert "as a share of its range, the map is off by 0.1" in capfd.readouterr().out
    assert Image.open(tmp_path / "out/01_photo.jpg").size == (1208, 400)
    if kind is Depth:
        assert compared(ramp, np.where(ramp == ramp[0, 9], np.nan, ramp)) == 1


def test_assert_documents_close_reads_the_maps():
    first, second = (Matte(alpha=[[0, value]]).to_json() for value in (1, 0.99))
    assert_documents_close(first, second, tolerance=0.02)
    with pytest.raises(AssertionError, match=r"matte\.png: .* off by 0\.0118"):
        assert_documents_close(first, second)


def test_logits_get_a_sigmoid(tmp_path):
    logits = np.float32([[[[-9, 0], [9, 2]]]])
    with load_model(create(tmp_path, {"y": logits}, "--preset=matte") / "ensemble") as model:
        (found,) = parse_document(model.predict(Image.new("RGB", (9, 9))))
    np.testing.assert_allclose(found.alpha, [[0, 0.5], [1, 0.881]], atol=0.003)


def test_ultralytics_metadata_says_depth(tmp_path):
    metadata = {"task": "depth", "names": "{0: 'depth'}"}
    made = create(tmp_path, {"output0": np.full((1, 1, 64, 64), 3, np.float32)}, metadata=metadata)
    assert "ImageDepth" in (made / "post/1/model.py").read_text()


def test_an_overshoot_is_no_logit_and_an_infinite_sky_has_no_value(tmp_path):
    def served(preset, values):
        made = create(tmp_path / preset, {"y": np.float32([[values]])}, "--preset", preset)
        with load_model(made / "ensemble") as model:
            return parse_document(model.predict(Image.new("RGB", (9, 9))))[0]

    assert served("matte", [[-0.03, 0], [1, 1.1]]).alpha.tolist() == [[0, 0], [1, 1]]
    np.testing.assert_equal(served("depth", [[2, 3], [np.inf, 2]]).values, [[2, 3], [np.nan, 2]])
