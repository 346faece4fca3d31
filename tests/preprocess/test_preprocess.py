import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support import twins
from tests.support.data import DATA, PHOTOS, recordings
from tests.support.models import GEOMETRY, IMAGE, config, encoded
from triton_python_model import presets
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.geometry import Geometry
from triton_python_model.ops.resize import resize_image
from triton_python_model.preprocess import PreImageModel
from triton_python_model.testing import load_model

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
FILE = encoded(PIXELS)
ROCKET = (PHOTOS / "rocket.jpg").read_bytes()  # 640 x 427
sizes = st.tuples(st.integers(1, 30), st.integers(1, 30))


def load(dims, kind="FP32", *, base=PreImageModel, image=IMAGE, **settings):
    return load_model(base, config(image, {"pixels": (kind, dims)} | GEOMETRY, **settings))


def prepare(dims, kind="FP32", data=FILE, **settings):
    with load(dims, kind, **settings) as model:
        outputs = model.infer({"image": [[data]]})
    return outputs["pixels"][0], Geometry.from_array(outputs["geometry"])


def test_the_default_is_rgb_divided_by_255():
    pixels, geometry = prepare([3, 6, 8])
    np.testing.assert_array_equal(pixels, PIXELS.transpose(2, 0, 1) / np.float32(255), strict=True)
    assert geometry == Geometry((6, 8), (6, 8), (1, 1), (0, 0))


@pytest.mark.parametrize(("kind", "dtype"), [("FP32", np.float32), ("FP16", np.float16)])
def test_mean_and_std_follow_the_channel_order(kind, dtype):
    settings = {"channel_order": "bgr", "divide_by": 1, "mean": "1, 2, 3", "std": "[2, 4, 8]"}
    expected = ((PIXELS[:, :, ::-1] - [1, 2, 3]) / [2, 4, 8]).astype(dtype)
    np.testing.assert_array_equal(prepare([6, 8, 3], kind, **settings)[0], expected, strict=True)


def test_uint8_and_grey_outputs():
    np.testing.assert_array_equal(prepare([6, 8, 3], "UINT8")[0], PIXELS, strict=True)
    grey = np.asarray(Image.fromarray(PIXELS).convert("L"))
    np.testing.assert_array_equal(prepare([1, 6, 8], "UINT8")[0], grey[None])


@pytest.mark.parametrize(
    ("dims", "array"),
    [
        ([-1, -1, 3], PIXELS),
        ([3, -1, -1], PIXELS.transpose(2, 0, 1)),
        ([-1, -1, -1], PIXELS.transpose(2, 0, 1)),
        ([-1, -1, 3], PIXELS[:3]),
    ],
)
def test_arrays_in(dims, array):
    expected = array if array.shape[2] == 3 else PIXELS
    with load(expected.shape, "UINT8", image={"image": ("UINT8", dims)}, layout="hwc") as model:
        np.testing.assert_array_equal(model.infer({"image": array[None]})["pixels"][0], expected)


def test_an_ambiguous_array_is_refused():
    with (
        load([3, 6, 8], image={"image": ("UINT8", [-1, -1, -1])}) as model,
        pytest.raises(InferenceError, match="could be HWC or CHW"),
    ):
        model.infer({"image": PIXELS[None, :3]})


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize(
    ("dims", "settings", "resized", "offset"),
    [
        ([100, 100, 3], {}, (100, 100), (0, 0)),
        ([-1, -1, 3], {"size": "50,100"}, (50, 100), (0, 0)),
        ([100, 100, 3], {"resize": "letterbox"}, (67, 100), (0, 16)),
        ([700, 700, 3], {"resize": "letterbox", "upscale": False}, (427, 640), (30, 136)),
        ([100, 100, 3], {"resize": "letterbox", "pad_position": "top_left"}, (67, 100), (0, 0)),
        ([224, 224, 3], {"resize": "center_crop", "crop_fraction": 0.875}, (256, 383), (-80, -16)),
        ([-1, -1, 3], {"resize": "shortest_edge", "size": 100}, (100, 149), (0, 0)),
    ],
)
def test_resize_modes(dims, settings, resized, offset, antialias):
    pixels, geometry = prepare(dims, "UINT8", ROCKET, antialias=antialias, **settings)
    assert (geometry.resized_size, geometry.offset) == (resized, offset)
    with Image.open(PHOTOS / "rocket.jpg") as photo:
        expected = Image.new("RGB", pixels.shape[1::-1], (114,) * 3)
        expected.paste(Image.fromarray(resize_image(photo, resized, antialias=antialias)), offset)
    np.testing.assert_array_equal(pixels, expected)


@pytest.mark.parametrize("kind", ["TIFF", "PNG"])
def test_twelve_bits_stored_in_sixteen(kind):
    data = encoded(np.uint16([[0, 819, 4095]]), kind)
    pixels, _ = prepare([1, 3, 1], "UINT8", data, bit_depth=12, layout="hwc")
    assert pixels.ravel().tolist() == [0, 51, 255]
    with pytest.raises(InferenceError, match="level 4095, which 10 bits cannot hold"):
        prepare([1, 3, 1], "UINT8", data, bit_depth=10, layout="hwc")


def noise(size):
    return np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)


@given(sizes, sizes)
def test_bilinear_without_antialiasing_is_opencvs(old, new):
    found = resize_image(Image.fromarray(noise(old)), new, antialias=False)
    np.testing.assert_array_equal(found, cv2.resize(noise(old), new[::-1]))


@given(sizes, sizes)
def test_exact_bilinear(old, new):
    found = resize_image(Image.fromarray(noise(old)), new, "exact_bilinear")
    planes = [twins.upsampled(p, Geometry.stretch(new, old)) for p in noise(old).transpose(2, 0, 1)]
    np.testing.assert_allclose(found, np.dstack(planes), atol=0.501)


@given(sizes, sizes)
def test_area(old, new):
    fine = noise(old).repeat(new[0], axis=0).repeat(new[1], axis=1)
    expected = fine.reshape(new[0], old[0], new[1], old[1], 3).mean(axis=(1, 3))
    np.testing.assert_allclose(
        resize_image(Image.fromarray(noise(old)), new, "area"), expected, atol=0.501
    )


@pytest.mark.parametrize(
    ("name", "flag", "levels"),
    [
        ("opencv_nearest", cv2.INTER_NEAREST, 0),
        ("area", cv2.INTER_AREA, 1),
        ("bicubic", cv2.INTER_CUBIC, 1),
        ("lanczos", cv2.INTER_LANCZOS4, 1),
    ],
)
@given(old=sizes, new=sizes)
def test_opencvs_other_filters(name, flag, levels, old, new):
    found = resize_image(Image.fromarray(noise(old)), new, name, antialias=False)
    expected = cv2.resize(noise(old), new[::-1], interpolation=flag)
    np.testing.assert_allclose(found, expected.astype(int), atol=levels)


@pytest.mark.parametrize("name", ["nearest", "lanczos"])
@pytest.mark.parametrize("new", [(20, 20), (50, 90)])
def test_pillows_other_filters(name, new):
    image = Image.fromarray(noise((31, 47)))
    expected = image.resize(new[::-1], Image.Resampling[name.upper()])
    np.testing.assert_array_equal(resize_image(image, new, name), expected)


@pytest.mark.parametrize(("position", "top"), [("center", 106), ("top_left", 0)])
def test_padding_to_a_square_comes_before_resizing(position, top):
    settings = {"resize": "pad_square", "pad_position": position, "antialias": False}
    settings |= {"channel_order": "bgr", "pad_value": "1,2,3"}
    pixels, geometry = prepare([100, 200, 3], "UINT8", ROCKET, **settings)
    photo = cv2.imdecode(np.frombuffer(ROCKET, np.uint8), cv2.IMREAD_COLOR)
    square = cv2.copyMakeBorder(photo, top, 213 - top, 0, 0, cv2.BORDER_CONSTANT, value=(1, 2, 3))
    np.testing.assert_array_equal(pixels, cv2.resize(square, (200, 100)))
    in_input = np.array([64, top + 10, 320, top + 400]) * [200, 100, 200, 100] / 640
    np.testing.assert_allclose(geometry.boxes_to_image(in_input), [64, 10, 320, 400], atol=1e-3)


def test_a_thin_line_is_not_padded_to_a_huge_square():
    with pytest.raises(InferenceError, match="padded to 9000 x 9000"):
        prepare([3, 8, 8], data=encoded(noise((1, 9000))), resize="pad_square")


def test_grey_on_three_channels():
    grey = np.asarray(Image.fromarray(PIXELS).convert("L"))
    np.testing.assert_array_equal(prepare([3, 6, 8], "UINT8", channel_order="grey")[0], [grey] * 3)


def test_bicubic_without_antialiasing_gives_opencvs_values():
    line = Image.fromarray(np.uint8([[0, 100, 200, 50]]))
    assert resize_image(line, (1, 7), "bicubic", False).ravel().tolist() == OPENCV_CUBIC


OPENCV_CUBIC = [0, 28, 90, 173, 196, 107, 35]


@pytest.mark.data
def test_timms_transform():
    for name, _, reference in recordings("resnet18"):
        data = (DATA / "photos" / f"{name}.jpg").read_bytes()
        pixels, _ = prepare(
            [3, 224, 224], data=data, base=presets.TimmPreprocess, crop_fraction=0.95
        )
        means = pixels.mean(axis=(1, 2), dtype=float)
        np.testing.assert_allclose(means, reference["input_mean_per_channel"], atol=1e-5)


@pytest.mark.data
@pytest.mark.parametrize(
    ("network", "base", "dims"),
    [
        ("detr", presets.DetrPreprocess, [3, -1, -1]),
        ("yolo_detect", presets.YoloPreprocess, [3, 256, 256]),
    ],
)
def test_the_geometry_is_the_recorded_one(network, base, dims):
    for name, tensors, _ in recordings(network):
        _, geometry = prepare(dims, data=(DATA / "photos" / f"{name}.jpg").read_bytes(), base=base)
        assert geometry == Geometry.from_array(tensors["geometry"])


def test_exif_turns_the_pixels_and_the_geometry():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(Image.new("RGB", (24, 16)), "JPEG", exif=exif)
    for reduced in (False, True):
        settings = {"resize": "shortest_edge", "size": 4, "reduced_decoding": reduced}
        pixels, geometry = prepare([3, -1, -1], data=data, **settings)
        assert (pixels.shape, geometry.image_size) == ((3, 6, 4), (24, 16))


def test_reduced_decoding_is_close_but_not_the_same():
    (full, geometry), (reduced, same) = (
        prepare([3, 64, 64], "UINT8", ROCKET, reduced_decoding=flag) for flag in (False, True)
    )
    assert geometry == same
    assert 0 < np.abs(full.astype(int) - reduced).mean() < 2


def test_threads_keep_the_order_and_the_first_failure():
    files = [encoded(np.full((4, 4, 3), value, np.uint8)) for value in range(8)]
    with load([3, 2, 2], "UINT8", threads=3) as model:
        pixels = model.infer({"image": [[file] for file in files]})["pixels"]
        assert pixels[:, 0, 0, 0].tolist() == list(range(8))
        with pytest.raises(InferenceError, match="image 1: the file is empty"):
            model.infer({"image": [[files[0]], [b""], [b"?"]]})


def test_without_a_batch_axis():
    with load([1, 3, 6, 8], batch=0) as model:
        outputs = model.infer({"image": [FILE]})
    assert (outputs["pixels"].shape, outputs["geometry"].shape) == ((1, 3, 6, 8), (8,))


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ([FILE, encoded(PIXELS[:2])], {}, "separate requests"),
        ([encoded(np.zeros((1, 5000), np.uint8))], {}, "max_resized_pixels"),
        ([FILE], {"max_image_pixels": 47}, "max_image_pixels"),
        ([FILE], {"max_file_bytes": 10}, "max_file_bytes"),
    ],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_refusals_that_a_request_cannot_lift(files, settings, message):
    lifted = dict.fromkeys(["max_resized_pixels", "max_image_pixels", "max_file_bytes"], 10**12)
    with (
        load([3, -1, -1], resize="shortest_edge", size=100, **settings) as model,
        pytest.raises(InferenceError, match=message) as caught,
    ):
        model.infer({"image": [[file] for file in files]}, parameters=lifted)
    assert caught.value.code == "INVALID_ARG"


@pytest.mark.parametrize(
    ("dims", "kind", "settings", "message"),
    [
        ([3, 8], "FP32", {}, "needs 'pixels'"),
        ([3, 8, 8], "INT32", {}, "needs 'pixels'"),
        ([3, 8, 3], "FP32", {}, "'layout'"),
        ([3, -1, -1], "FP32", {}, "set the parameter 'size'"),
        ([3, 8, 8], "FP32", {"size": 9}, "the dims say"),
        ([3, 8, 8], "FP32", {"resize": "shortest_edge", "size": 8}, "needs -1"),
        ([3, 8, 8], "FP32", {"resize": "fit"}, "one of stretch, letterbox"),
        ([3, 8, 8], "FP32", {"mean": "1,2"}, "one for each of the 3 channels"),
        ([3, 8, 8], "FP32", {"std": "0"}, "must not be 0"),
        ([3, 8, 8], "UINT8", {"mean": "0.5"}, "cannot be normalised"),
    ],
)
def test_configs_that_are_refused(dims, kind, settings, message):
    with pytest.raises(ConfigError, match=message):
        load(dims, kind, **settings)


def test_a_hook_builds_on_decode_and_prepare():
    class Inverted(PreImageModel):
        def pre_process_per_image(self, inputs):
            pixels, geometry = self.prepare(self.decode(inputs["image"]))
            return 255 - pixels, geometry

    np.testing.assert_array_equal(prepare([6, 8, 3], "UINT8", base=Inverted)[0], 255 - PIXELS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda pixels, geometry: pixels, "Return an array of pixels and a Geometry"),
        (lambda pixels, geometry: (pixels[1:], geometry), r"needs the shape \[6, 8, 3\]"),
        (lambda pixels, geometry: (pixels + 257.0, geometry), "does not fit TYPE_UINT8"),
        (lambda pixels, geometry: (pixels * np.nan, geometry), "NaN"),
    ],
)
def test_a_hooks_result_is_checked(change, message):
    class Broken(PreImageModel):
        def pre_process_per_image(self, inputs):
            return change(*super().pre_process_per_image(inputs))

    with pytest.raises(InferenceError, match=f"image 0: .*{message}"):
        prepare([6, 8, 3], "UINT8", base=Broken)


@pytest.mark.parametrize("method", ["decode", "prepare"])
def test_reduced_decoding_skips_no_override(method):
    white = Image.new("RGB", (64, 64), "white")
    overrides = {
        "decode": lambda self, tensor: white,
        "prepare": lambda self, image: PreImageModel.prepare(self, white),
    }
    model_class = type("Model", (PreImageModel,), {method: overrides[method]})
    text = config(IMAGE, {"pixels": ("UINT8", [8, 8, 3])}, reduced_decoding=True)
    with load_model(model_class, text) as model:
        black = encoded(Image.new("RGB", (64, 64)), "JPEG")
        assert model.infer({"image": [[black]]})["pixels"].min() == 255


@pytest.mark.parametrize(
    ("settings", "input_size", "offset"),
    [
        ({"resize": "letterbox", "size": 640, "pad_multiple": 32}, (384, 640), (0, 12)),
        ({"resize": "none", "pad_multiple": 32, "pad_position": "top_left"}, (96, 160), (0, 0)),
        ({"resize": "none"}, (90, 160), (0, 0)),
        ({"resize": "stretch_crop", "size": 14, "crop_fraction": 0.875}, (14, 14), (-1, -1)),
    ],
)
def test_inputs_whose_size_is_a_setting(settings, input_size, offset):
    pixels, geometry = prepare([3, -1, -1], data=encoded(np.zeros((90, 160), np.uint8)), **settings)
    assert (pixels.shape[1:], geometry.input_size, geometry.offset) == (
        input_size,
        input_size,
        offset,
    )


def test_the_inputs_that_follow_from_the_image():
    extras = {"pixel_mask": ("INT64", [2, 4]), "orig_target_sizes": ("INT64", [2])}
    text = config(IMAGE, {"pixels": ("FP32", [3, 8, 16])} | extras, resize="letterbox")
    with load_model(PreImageModel, text) as model:
        outputs = model.infer({"image": [[encoded(np.zeros((4, 4), np.uint8))]]})
    assert outputs["pixel_mask"].tolist() == [[[0, 1, 1, 0]] * 2]
    assert outputs["orig_target_sizes"].tolist() == [[16, 8]]


def test_a_fixed_batch_is_filled_and_never_exceeded():
    outputs = {"pixels": ("UINT8", [3, 2, 2, 3]), "geometry": ("FP32", [-1, 8])}
    text = config({"image": ("STRING", [-1, 1])}, outputs, batch=0, fixed_batch=3, layout="hwc")
    files = [[encoded(np.full((4, 4), value, np.uint8))] for value in range(4)]
    with load_model(PreImageModel, text) as model:
        found = model.infer({"image": files[:2]})
        assert (found["pixels"][:, 0, 0, 0].tolist(), len(found["geometry"])) == ([0, 1, 1], 2)
        with pytest.raises(InferenceError, match="send 1 to 3 images; got 4"):
            model.infer({"image": files})


@pytest.mark.parametrize(
    ("background", "expected"),
    [
        (None, [0, 0, 0]),
        ("white", [255] * 3),
        ("9", [9] * 3),
        ("1,2,3", [1, 2, 3]),
        ("auto", [255] * 3),
    ],
)
def test_a_background_shows_through_clear_pixels_only_if_it_is_set(background, expected):
    settings = {"background": background} if background else {}
    clear = encoded(np.uint8([[[0, 0, 0, 0], [40, 40, 40, 255]]]))
    pixels, _ = prepare([1, 2, 3], "UINT8", clear, layout="hwc", **settings)
    assert pixels.tolist() == [[expected, [40] * 3]]


def test_settings_may_be_class_attributes_or_be_set_after_load():
    class Model(PreImageModel):
        background = 3

        def initialize(self, args):
            super().initialize(args)
            self.mean = [-1]

    with load_model(Model, config(IMAGE, {"pixels": ("FP32", [2, 2, 3])}, divide_by=1)) as model:
        clear = encoded(np.full((2, 2, 4), (7, 7, 7, 0), np.uint8))
        assert model.infer({"image": [[clear]]})["pixels"].max() == 4
