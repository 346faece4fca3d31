"""Files as cameras and editors save them, and files that are refused."""

import base64
import io
import struct
import tracemalloc
import zlib
from itertools import product

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support import large_files
from tests.support.data import PHOTOS
from tests.support.models import encoded
from tests.support.tiffs import tiff
from triton_python_model.core import rgbx
from triton_python_model.errors import InvalidInputError
from triton_python_model.ops import images, jpeg
from triton_python_model.ops.images import MAX_FILE_BYTES, ImageFile, decode_image
from triton_python_model.ops.memory import MAX_DECODE_BYTES, memory_to_decode
from triton_python_model.ops.rgb import lossless_file

# 16 wide and 24 high, in flat blocks of six colours that every format keeps.
COLOURS = np.uint8(
    [[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 0]], [[0, 0, 0], [255] * 3]]
)
CLEAN = COLOURS.repeat(8, axis=0).repeat(8, axis=1)
PICTURE, PNG = Image.fromarray(CLEAN), encoded(CLEAN)
FINE_JPEG = {"quality": 100, "subsampling": 0}
FINE_AVIF = {"quality": 100, "subsampling": "4:4:4"}
# How a camera stores the upright picture, for each EXIF orientation.
STORED = {
    1: CLEAN,
    2: CLEAN[:, ::-1],
    3: CLEAN[::-1, ::-1],
    4: CLEAN[::-1],
    5: CLEAN.swapaxes(0, 1),
    6: np.rot90(CLEAN),
    7: CLEAN[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(CLEAN, -1),
}


def pixels_of(data, **settings):
    """By the path that pre-processing takes."""
    return ImageFile(data, MAX_FILE_BYTES, 256_000_000, **settings).pixels()[:, :, :3]


def assert_clean(data, expected=CLEAN):
    image = decode_image(data)
    assert image.mode == "RGB"
    np.testing.assert_allclose(np.asarray(image, int), expected, atol=2)
    np.testing.assert_array_equal(pixels_of(data), image)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("JPEG", FINE_JPEG),
        ("PNG", {}),
        ("WEBP", {"lossless": True}),
        ("AVIF", FINE_AVIF),
        ("TIFF", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
    ],
)
def test_every_orientation_comes_upright(orientation, kind, options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(STORED[orientation].copy(), kind, exif=exif, **options)
    assert ImageFile(data, MAX_FILE_BYTES, 1000).size == (24, 16)
    assert_clean(data)


def translucent():
    image = PICTURE.convert("RGBA")
    image.putalpha(128)
    return image


ANIMATED = {"save_all": True, "append_images": [Image.new("RGB", PICTURE.size)]}
FORMS = {
    "palette": encoded(PICTURE.convert("P")),
    "palette with transparency": encoded(PICTURE.convert("P"), transparency=bytes([9] * 256)),
    "alpha": encoded(translucent()),
    "cmyk jpeg": encoded(PICTURE.convert("CMYK"), "JPEG", **FINE_JPEG),
    "cmyk tiff": encoded(PICTURE.convert("CMYK"), "TIFF"),
    "progressive": encoded(PICTURE, "JPEG", progressive=True, **FINE_JPEG),
    "bmp": encoded(PICTURE, "BMP"),
    "gif": encoded(PICTURE, "GIF"),
    "avif": encoded(PICTURE, "AVIF", **FINE_AVIF),
    "avif of another brand": encoded(PICTURE, "AVIF", **FINE_AVIF).replace(b"pavif", b"pmif1", 1),
    "a large colour profile": encoded(PICTURE, icc_profile=bytes(1_200_000)),
    "tiff after its thumbnail": tiff((CLEAN[::8, ::8], {254: 1}), (CLEAN, {})),
    "tiff with an old kind of thumbnail": tiff((CLEAN, {}), (CLEAN[::8, ::8], {255: 2})),
    "tiff with a mask and a pyramid": tiff(
        (CLEAN, {}), (CLEAN[..., :1], {254: 4, 262: 4}), (CLEAN[::2, ::2], {254: 1})
    ),
    "one level of a pyramid": tiff((CLEAN, {254: 1})),
    "planes with infrared": tiff((np.dstack([CLEAN, ~CLEAN[..., 0]]), {284: 2, 338: 0})),
    "planes of 16 bits": tiff((CLEAN.astype(np.uint16) << 8, {284: 2})),
    "two jpegs in one": encoded(PICTURE, "MPO", **ANIMATED, **FINE_JPEG),
    "bytes after the end": encoded(PICTURE, "JPEG", **FINE_JPEG) + b"\0video" * 50,
    "no end marker": encoded(PICTURE, "JPEG", **FINE_JPEG)[:-2],
    "progressive, no end marker": encoded(PICTURE, "JPEG", progressive=True, **FINE_JPEG)[:-2],
    "unreadable exif": encoded(PICTURE, "PNG", exif=b"Exif\0\0junk junk junk"),
    "base64": base64.b64encode(PNG),
    "base64 in lines": base64.encodebytes(PNG).replace(b"\n", b"\r\n"),
    "url-safe base64": base64.urlsafe_b64encode(encoded(PICTURE, "JPEG", **FINE_JPEG)).rstrip(b"="),
    "data url": b"data:image/png;base64," + base64.b64encode(PNG),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_picture(form):
    assert_clean(FORMS[form])


@pytest.mark.parametrize("mode", ["L", "LA", "1"])
def test_grey(mode):
    grey = PICTURE.convert("1", dither=Image.Dither.NONE)
    assert_clean(encoded(grey.convert(mode)), np.asarray(grey.convert("RGB")))


@pytest.mark.parametrize(("kind", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2")])
def test_sixteen_bits_are_scaled(kind, dtype):
    ramp = np.linspace(0, 65535, 256).astype(dtype)[None]
    assert np.asarray(decode_image(encoded(ramp, kind)))[0, :, 1].tolist() == list(range(256))


def test_sixteen_bits_of_white_is_zero():
    data = encoded(np.uint16([[0, 257 * 55, 65535]]), "TIFF")
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    assert pixels_of(data.replace(black_is_zero, white_is_zero))[0, :, 0].tolist() == [255, 200, 0]


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_fewer_bits_in_a_file_of_sixteen_need_bit_depth(kind, bits):
    top = 2**bits - 1
    data = encoded(np.uint16([[0, top // 5, top]]), kind)
    with pytest.raises(InvalidInputError, match=f"highest level is {top} of 65535.*bit_depth"):
        pixels_of(data)
    assert pixels_of(data, bit_depth=bits)[0, :, 0].tolist() == [0, 51, 255]
    assert pixels_of(data, bit_depth="auto")[0, :, 0].tolist() == [0, 51, 255]
    assert pixels_of(data, bit_depth=16)[0, 2, 0] == round(top / 257)


def test_black_is_black_at_any_depth():
    assert not pixels_of(encoded(np.zeros((2, 2), np.uint16))).any()


@pytest.mark.parametrize("bit_depth", [None, 12, 16])
def test_a_tiff_that_packs_twelve_bits_needs_no_setting(bit_depth):
    data = tiff((np.uint8([[[0x33], [0x3F], [0xFF]]]), {256: 2, 258: 12}))
    for file in (data, lossless_file(Image.open(io.BytesIO(data)))):
        assert pixels_of(file, bit_depth=bit_depth)[0, :, 0].tolist() == [51, 255]


def test_sixteen_bit_colour_that_uses_fewer():
    data = tiff((CLEAN.astype(np.uint16) * 16, {}))
    for bit_depth in (None, 12):
        with pytest.raises(InvalidInputError, match=r"colour must use its full range.*bit_depth"):
            pixels_of(data, bit_depth=bit_depth)
    assert pixels_of(data, bit_depth=16).max() == 15


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
@pytest.mark.parametrize(("photometric", "shown"), [(1, [0, 51, 255]), (0, [255, 204, 0])])
def test_a_pil_image_travels_with_all_its_bits(dtype, photometric, shown):
    image = Image.fromarray(np.array([[0, 819, 4095]], dtype))
    if not photometric:
        image = Image.open(io.BytesIO(tiff((np.uint16(image)[..., None], {262: 0}))))
    assert pixels_of(lossless_file(image), bit_depth=12)[0, :, 0].tolist() == shown


def test_floats_from_0_to_1():
    assert pixels_of(encoded(np.float32([[0, 0.2, 1]]), "TIFF"))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, about the EXIF.
def test_exif_that_is_cut_off_anywhere():
    exif = Image.Exif()
    exif.update({0x010F: "A maker's name", 0x0112: 1, 0x011A: 72.0, 0x0128: 2})
    whole = exif.tobytes()
    for length in range(6, len(whole)):
        assert_clean(encoded(PICTURE, "JPEG", exif=whole[:length], **FINE_JPEG))


@pytest.mark.parametrize(
    "options",
    [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"progressive": True}],
)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_jpeg_has_pillows_pixels(mode, options):
    with Image.open(PHOTOS / "chelsea.jpg") as photo:
        data = encoded(photo.convert(mode).crop((0, 0, 333, 201)), "JPEG", **options)
    np.testing.assert_array_equal(pixels_of(data), Image.open(io.BytesIO(data)).convert("RGB"))


@pytest.mark.parametrize("divisor", [2, 4, 8])
def test_a_reduced_jpeg_has_pillows_pixels(divisor):
    with Image.open(PHOTOS / "chelsea.jpg") as photo:
        data = encoded(photo.crop((0, 0, 333, 201)), "JPEG")
    height, width = 201 // divisor, 333 // divisor
    (expected := Image.open(io.BytesIO(data))).draft(None, (width, height))
    assert expected.width == width + 1
    for file in (data, with_stray_bytes(data)):
        opened = ImageFile(file, MAX_FILE_BYTES, 1_000_000)
        np.testing.assert_array_equal(opened.pixels((height, width))[..., :3], expected)
        np.testing.assert_array_equal(opened.decode((height, width)), expected)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("kind", ["JPEG", "odd JPEG", "PNG"])
def test_a_large_image_is_turned_in_place_to_the_same_pixels(orientation, kind, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = orientation
    noise = np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8)
    data = encoded(noise, kind.removeprefix("odd "), exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    monkeypatch.setattr(images, "_LARGEST_COPY", 0)
    monkeypatch.setattr(rgbx.strips, "__defaults__", (300,))
    image = decode_image(with_stray_bytes(data) if kind == "odd JPEG" else data)
    assert (image.mode, 0x0112 in image.getexif()) == ("RGB", orientation == 1)
    np.testing.assert_array_equal(image, expected)
    for edit in (lambda it: it.paste("red", (0, 0, 9, 9)), lambda it: it.thumbnail((9, 9))):
        edit(image), edit(expected)
        np.testing.assert_array_equal(rgbx.pixels_of(image)[..., :3], expected)


@pytest.mark.parametrize("options", [{}, {"lossless": True}, {"icc_profile": b"extended"}])
def test_a_webp_is_measured_before_it_is_opened(options, monkeypatch):
    data = encoded(Image.new("RGB", (1300, 700)), "WEBP", **options)
    monkeypatch.setattr(images, "open_pages", None)
    with pytest.raises(InvalidInputError, match="1300 x 700 would take 15 MB"):
        decode_image(data, max_decode_bytes=10**7)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_pngs_text_counts_before_it_is_unpacked(is_late):
    text = large_files.chunk(b"iTXt", b"a\0\1\0\0\0" + zlib.compress(b"a" * 2**23))
    data = large_files.png(8, after=text) if is_late else PNG[:33] + text + PNG[33:]
    assert decode_image(data).mode == "RGB"
    with pytest.raises(InvalidInputError, match="text would take 118 MB"):
        decode_image(data, max_decode_bytes=10**8)


def test_a_tiff_that_only_xmp_turns_has_its_upright_size():
    data = encoded(STORED[6].copy(), "TIFF", tiffinfo={700: b'<a tiff:Orientation="6"/>'})
    assert ImageFile(data).size == CLEAN.shape[:2]
    assert_clean(data)


def test_a_tiff_with_text_for_a_number_is_damaged():
    data = encoded(CLEAN, "TIFF", compression="tiff_lzw")
    entry = struct.pack("<HH", 278, 3)  # The rows of a strip, as a short integer.
    assert entry in data
    with pytest.raises(InvalidInputError, match="damaged"):
        decode_image(data.replace(entry, struct.pack("<HH", 278, 2)))


def test_a_tiffs_tiles_count_however_small_the_image():
    with pytest.raises(InvalidInputError, match="max_decode_bytes"):
        decode_image(tiff((CLEAN, {259: 8, 322: 20_000, 323: 20_000})))


@pytest.mark.parametrize(
    ("kind", "mode", "size"),
    [
        ("JPEG", "RGB", (16_320, 12_240)),
        ("WEBP", "RGB", (8192, 6144)),
        ("PNG", "RGB", (12_000, 9000)),
    ],
)
def test_the_photos_of_phones_are_within_the_limit(kind, mode, size):
    if kind == "JPEG":
        needed = jpeg.memory_to_decode(large_files.jpeg(size[::-1]), size[::-1], size[::-1])
    else:
        image = Image.open(io.BytesIO(encoded(Image.new(mode, (1, 1)), kind)))
        needed = memory_to_decode(image) * size[0] * size[1]
    assert MAX_DECODE_BYTES / 2 < needed < MAX_DECODE_BYTES


def with_stray_bytes(data):
    return data.replace(b"\xff\xda", b"stray\xff\xda", 1)


def with_stray_bytes_among_the_pixels(data):
    return data.replace(b"\xff\xd1", b"a webcam's stray bytes\xff\xd1", 1)


def with_samsungs_scan_header(data):
    end = data.index(b"\xff\xda") + 14
    return data[: end - 3] + bytes(3) + data[end:]


@pytest.mark.parametrize(
    ("mode", "options", "oddity"),
    [
        ("RGB", {}, bytes),
        ("L", {}, bytes),
        ("CMYK", {}, bytes),
        ("RGB", {"progressive": True}, bytes),
        ("RGB", {"restart_marker_rows": 1}, bytes),
        ("RGB", {"restart_marker_rows": 1}, with_stray_bytes_among_the_pixels),
        ("RGB", {}, with_stray_bytes),
        ("RGB", {"progressive": True}, with_stray_bytes),
        ("RGB", {}, lambda data: data[:-2] + b"stray bytes at the end" + data[-2:]),
        ("RGB", {}, with_samsungs_scan_header),
        ("RGB", {}, lambda data: with_samsungs_scan_header(data)[:-2]),
    ],
)
def test_an_odd_jpeg_is_read_unless_it_is_cut(mode, options, oddity):
    with Image.open(PHOTOS / "chelsea.jpg") as photo:
        sound = encoded(photo.convert(mode), "JPEG", **options)
    data, half = oddity(sound), len(sound) // 2
    assert_clean(data, np.asarray(Image.open(io.BytesIO(sound)).convert("RGB")))
    file = ImageFile(data[:half] + b"\xff\xd9", MAX_FILE_BYTES, 1_000_000)
    for decode, at_least in product((file.decode, file.pixels), (None, (50, 50))):
        with pytest.raises(InvalidInputError, match="JPEG file is truncated or damaged"):
            decode(at_least)


def png_header(width, height):
    chunk = b"IHDR" + struct.pack(">II5B", width, height, 8, 2, 0, 0, 0)
    return PNG[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + PNG[33:]


REFUSED = {
    "empty": b"",
    "JPEG file is truncated": (PHOTOS / "rocket.jpg").read_bytes()[:30_000],
    "the JPEG file is truncated": (PHOTOS / "rocket.jpg").read_bytes()[:-200],
    "JPEG file is truncated or damaged .bad header": b"\xff\xd8\xff",
    "PNG file is truncated": PNG[:60],
    "WEBP file is truncated": encoded(PICTURE, "WEBP")[:40],
    "BMP file is truncated": encoded(PICTURE, "BMP")[:200],
    "is a HEIC image": b"\0\0\0\x18ftypheic\0\0\0\0",
    "HEIC": base64.b64encode(b"\0\0\0\x18ftypmif1\0\0\0\0"),
    "TIFF file has 3 pages": tiff(*[(CLEAN, {254: 2}), (CLEAN[::8, ::8], {254: 1})] * 3),
    "TIFF file has 2 pages": encoded(
        CLEAN, "TIFF", big_tiff=True, save_all=True, append_images=[Image.new("L", (3, 3))]
    ),
    **{
        f"{kind} file has 2 frames": encoded(PICTURE, kind, **ANIMATED)
        for kind in ("GIF", "PNG", "WEBP", "AVIF")
    },
    "3 bands that are marked as grey": tiff((CLEAN, {262: 1})),
    "bands that are marked as grey": tiff((CLEAN, {262: 1, 284: 2, 338: [0, 0]})),
    "32-bit floats, 3 to a pixel": tiff((np.float32(CLEAN), {339: 3})),
    "with compression 33003": tiff((CLEAN, {259: 33003})),
    "camera's raw file": tiff((CLEAN, {254: 1, 330: 8})),
    "TIFF file is truncated": tiff((CLEAN, {284: 2}))[:-100],
    "big-endian BigTIFF": b"MM\0+\0\x08\0\0" + bytes(8),
    "PDF": b"%PDF-1.7",
    "SVG": b"<svg/>",
    "not a known kind": encoded(PICTURE, "PPM"),
    "not a known kind of image": encoded(PICTURE, "EPS"),
    "URL or a path": b"http://127.0.0.1/cat",
    "never opened": bytes(PHOTOS / "rocket.jpg"),
    "floats from 0 to 255 have no fixed range": encoded(np.float32([[0, 255]]), "TIFF"),
    "floats from nan": encoded(np.float32([[0, np.nan]]), "TIFF"),
    "signed images have no fixed range": encoded(np.int32([[0, 1]]), "TIFF"),
    "256,000,000 pixels": png_header(16_001, 16_000),
    "more than 256,000,000 pixels": png_header(100_000, 100_000),
    "1,000,000 a side": png_header(2_000_000, 1),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_cause(cause):
    with pytest.raises(InvalidInputError, match=cause):
        decode_image(REFUSED[cause])
    with pytest.raises(InvalidInputError, match=cause):
        pixels_of(REFUSED[cause])


def test_the_pixel_limit_is_ours_not_pillows():
    assert ImageFile(png_header(16_000, 16_000), MAX_FILE_BYTES, 256_000_000).size == (16_000,) * 2


@pytest.mark.parametrize("start", [PNG, b"QUJD"])
def test_a_large_file_is_refused_without_a_copy(start):
    data = start + b"A" * (90 * 2**20)
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInputError, match="larger than 67,108,864 bytes"):
            decode_image(data)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_the_size_limit_counts_the_file_not_its_base64():
    assert decode_image(base64.b64encode(PNG), max_bytes=len(PNG)).size == PICTURE.size
    with pytest.raises(InvalidInputError, match="max_file_bytes"):
        decode_image(base64.b64encode(PNG), max_bytes=len(PNG) - 1)


def test_a_decoded_jpeg_keeps_its_exif_and_its_profile():
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x010F] = "A maker"
    Image.new("RGB", (8, 8)).save(file, "JPEG", exif=exif, icc_profile=b"profile")
    image = decode_image(file.getvalue())
    assert (image.getexif()[0x010F], image.info["icc_profile"]) == ("A maker", b"profile")
