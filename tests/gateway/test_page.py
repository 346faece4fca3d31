"""The page in Chromium, through the gateway, to a real Triton."""

import base64
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageColor
from playwright.sync_api import expect, sync_playwright

from tests.support.data import EXAMPLES, PHOTOS
from tests.support.gateways import gateway_to
from tests.support.models import IMAGE, config, encoded, write_model
from tests.support.pipelines import painted, write_preset, write_seeing

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")
pytestmark = [pytest.mark.server, pytest.mark.weights, needs_chromium]
expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=alert(1)>, \"'"
BOX = (100, 40, 300, 140)
PATCH = painted((400, 600), BOX)
BODIES = {
    "Detections": None,
    "Instances": None,
    "Stuffs": None,
    "Embedding": None,
    "Texts": "return f.Texts(corners=[[[300, 200], [400, 300], [300, 400], [200, 300]]], "
    f"texts=[{MARKUP!r}])",
    "Keypoints": "return f.Keypoints(keypoints=[[[30 * n + 50, 200, 1] for n in range(17)]], "
    "xyxy=[[0, 0, 600, 400]], scores=[1])",
    "Matte": "return f.Matte(alpha=pixels[:, :, 0] > 0)",
    "Depth": "return f.Depth(values=np.repeat([[np.nan, 2, 7]], 50, axis=1))",
}
TABLE = """
import numpy as np
from triton_python_model import Detections, PostDetectionModel
from triton_python_model.presets import kit

class TritonPythonModel(kit.ObjectSettings, PostDetectionModel):
    def post_process_per_image(self, inputs, context):
        xyxy = np.float32([[170, 20, 410, 300], [320, 70, 430, 330]])
        found = kit.pick_finished(self, context, xyxy, np.float32([0.9, 0.8]), np.arange(2))
        return Detections(xyxy=found.xyxy, scores=found.scores, labels=found.classes)
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """DETR and ResNet-18, which are trained, and for other tasks a model that sees red patches."""
    root = tmp_path_factory.mktemp("page")
    for model in (EXAMPLES / "cascade").iterdir():
        (root / model.name).symlink_to(model.resolve())
    for result, body in BODIES.items():
        write_seeing(root, result, result, body)
    (root / "Detections/labels.txt").write_text("\n".join([MARKUP] * 256))
    write_preset(root, "nested", "Cascade", first="Detections", second="Matte")
    (write_model(root / "table", config(IMAGE), TABLE) / "labels.txt").write_text("cup\nspoon")
    write_preset(root, "sorted", "Cascade", first="table", second="classify")
    return root


@pytest.fixture(scope="module")
def url(sides):
    with gateway_to(sides.server.address("grpc")) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def listing(url, browser):
    return browser.new_context().request.get(f"{url}/models", timeout=60_000).body()


@pytest.fixture
def page(browser, url, listing):
    faults = []
    with browser.new_context(permissions=["clipboard-read"]) as context:
        page = context.new_page()
        page.route(f"{url}/models", lambda route: route.fulfill(body=listing))  # It runs DETR.
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        page.goto(url)
        yield page
    assert not faults


def answered(page):
    expect(page.get_by_role("button", name="Save JSON")).to_be_enabled()
    return page.locator("#objects button")


def try_on(page, model, file=PATCH, name="photo.png"):
    page.get_by_label("Model").select_option(model)
    data = file if isinstance(file, bytes) else encoded(file)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Add photos").click()
    chooser.value.set_files({"name": name, "mimeType": "", "buffer": data})


def saved(page, kind):
    answered(page)
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Save {kind}").click()
    data = Path(download.value.path()).read_bytes()
    return json.loads(data) if kind == "JSON" else np.int_(Image.open(io.BytesIO(data)))


def on_screen(page):
    """The canvas as RGBA."""
    page.evaluate("new Promise((painted) => requestAnimationFrame(painted))")
    text = page.locator("#picture").evaluate("(canvas) => canvas.toDataURL()")
    return np.int_(Image.open(io.BytesIO(base64.b64decode(text.partition(",")[2]))))


def bright(pixels):
    return pixels[..., :3].max(axis=-1) > 60


def hull(mask):
    rows, columns = mask.nonzero()
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def test_a_trained_cascade_names_each_object_twice(page):
    try_on(page, "both", (PHOTOS / "coffee.jpg").read_bytes())
    expect(page.get_by_text("Waiting for the model")).to_be_visible()
    expect(answered(page).filter(has_text="cup")).to_contain_text("espresso")
    expect(answered(page).filter(has_text="spoon")).to_have_count(1)


def test_the_controls_of_a_cascade_and_the_code_to_copy(page, tmp_path):
    """Each change is a request, so the detector is one that answers at once."""
    name = 'it\'s a "cup", $(exit 1);type=x.jpg'
    shutil.copy(PHOTOS / "coffee.jpg", tmp_path / name)
    try_on(page, "sorted", (tmp_path / name).read_bytes(), name)
    expect(answered(page)).to_contain_text(["cup", "spoon"])
    before = on_screen(page)

    page.get_by_label("classes", exact=True).select_option("spoon")
    expect(answered(page)).to_contain_text(["spoon"])
    expect(answered(page)).to_have_count(1)
    assert (on_screen(page) != before).any()

    page.get_by_text("Call it from code").click()
    for language, runner in (("curl", "bash"), ("Python", sys.executable)):
        page.get_by_role("button", name=f"Copy the {language}").click()
        code = page.evaluate("navigator.clipboard.readText()")
        options = {"cwd": tmp_path, "env": os.environ | {"no_proxy": "*"}, "text": True}
        printed = subprocess.check_output([runner, "-c", code], **options)
        assert json.loads(printed.replace("'", '"')) == saved(page, "JSON")

    page.get_by_role("button", name="Remove spoon").click()
    page.get_by_label("max_detections", exact=True).fill("1")
    expect(page.get_by_text("More were found than max_detections allows")).to_be_visible()
    page.get_by_label("classify.top_k").fill("2")
    (entry,) = saved(page, "JSON")["task_outputs"]
    (best,) = entry["detection"]["objects"]
    assert len(best["attributes"]["classify"]["classification"]["top_k"]) == 2

    page.get_by_label("confidence slider").press("End")
    expect(page.get_by_text("Nothing was found. A lower confidence")).to_be_visible()
    page.get_by_label("confidence", exact=True).fill("7")
    expect(page.get_by_role("alert")).to_contain_text("must be a number from 0 to 1; got '7'")
    expect(page.locator("#objects button")).to_have_count(0)


def test_a_slow_answer_never_replaces_a_newer_one(page):
    held = []
    page.route("**/models/classify?top_k=2", lambda route: held.append(route))
    try_on(page, "classify", (PHOTOS / "chelsea.jpg").read_bytes())
    expect(answered(page)).to_have_count(1)
    # Ignoring the signal stands for an answer that was already on its way.
    page.evaluate("const f = fetch; window.fetch = (u, o) => f(u, { ...o, signal: null }); 0")
    with page.expect_request("**top_k=2"):
        page.get_by_label("top_k").fill("2")
    page.get_by_label("top_k").fill("4")
    expect(answered(page)).to_have_count(4)
    later = []
    page.on("request", later.append)
    with page.expect_request_finished():
        held[0].continue_()
    page.wait_for_timeout(300)
    assert (answered(page).count(), later) == (4, [])


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "TIFF"])
def test_a_turned_photo_in_any_format_is_shown_under_its_box(page, kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    # Whole blocks of grey, which a JPEG keeps exactly.
    upright = Image.fromarray(painted((400, 640), (96, 48, 304, 144))[:, :, 0] * 20)
    stored = upright.transpose(Image.Transpose.ROTATE_90)
    try_on(page, "Detections", encoded(stored, kind, exif=exif, quality=100, lossless=True))
    answered(page)
    with_box = on_screen(page)
    page.get_by_label("Answer", exact=True).uncheck()
    plain = on_screen(page)
    patch, drawn = hull(bright(plain)), hull((with_box != plain).any(axis=-1))
    assert patch[2] - patch[0] > 2 * (patch[3] - patch[1])
    assert np.abs(drawn - patch)[[0, 3]].max() <= 2  # The tag is above it, and longer.


@pytest.mark.parametrize("model", ["Instances", "Stuffs", "nested"])
def test_masks_cover_their_pixels(page, model):
    pixels = PATCH.copy()
    pixels[90:140, 200:300] = 0
    try_on(page, model, pixels)
    tinted = bright(saved(page, "PNG"))
    np.testing.assert_array_equal(tinted[44:136, 104:296], pixels[44:136, 104:296, 0] > 0)
    assert not tinted[144:].any()


def test_a_matte_cuts_out_and_depth_has_grey_for_no_value(page):
    try_on(page, "Matte")
    np.testing.assert_array_equal(saved(page, "PNG")[..., 3] > 127, PATCH[..., 0] > 0)
    page.get_by_label("Model").select_option("Depth")
    expect(answered(page)).to_contain_text("From 2 (dark) to 7 (light)")
    colours = saved(page, "PNG")[200, [100, 300, 500], :3].tolist()
    assert colours == [list(ImageColor.getrgb("grey")), [20, 10, 70], [250, 250, 170]]


def test_turned_boxes_and_skeletons(page):
    try_on(page, "Texts")
    lines = bright(saved(page, "PNG"))
    assert lines[250, 350] and lines[350, 250] and not lines[398, 202]
    page.get_by_label("Model").select_option("Keypoints")
    lines = bright(saved(page, "PNG"))
    assert lines[200, 50] and lines[200, 65] and not lines[200, 185]  # 4 is not joined to 5.


@pytest.mark.parametrize("model", ["Detections", "Texts"])
def test_names_and_text_stay_text(page, model):
    try_on(page, model, name=MARKUP)
    expect(answered(page).locator("bdi")).to_have_text(MARKUP)
    expect(page.locator(".photo")).to_have_text(MARKUP)
    assert page.locator("img").count() == 1


def test_the_list_and_the_picture_are_linked_and_a_small_object_is_zoomed_to(page):
    try_on(page, "Instances", painted((3000, 4000), (0, 0, 2000, 3000), (3000, 900, 3020, 920)))
    large, small = answered(page).all()
    canvas = page.locator("#picture")
    canvas.click(position={"x": 200, "y": 300})
    expect(large).to_have_attribute("aria-pressed", "true")

    large.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(small).to_have_attribute("aria-pressed", "true")
    zoomed = bright(on_screen(page))
    middle = len(zoomed) // 2
    assert abs(zoomed[middle].sum() - 20 * 8) < 8 and zoomed[middle, zoomed.shape[1] // 2]
    canvas.press("-")
    assert abs(bright(on_screen(page))[middle].sum() - 20 * 8 / 1.5) < 8


@pytest.mark.parametrize("event", ["drop", "paste"])
def test_several_photos_by_drop_or_paste_one_of_them_bad(page, event):
    page.get_by_label("Model").select_option("Embedding")
    script = """([type, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File(["words"], "notes.txt"));
        data.items.add(new File([Uint8Array.from(bytes)], "good.png"));
        const kind = type === "drop" ? DragEvent : ClipboardEvent;
        document.dispatchEvent(new kind(type, { dataTransfer: data, clipboardData: data }));
    }"""
    page.evaluate(script, [event, list(encoded(PATCH))])
    expect(page.get_by_role("alert")).to_contain_text("notes.txt: the file is not a known kind")
    page.get_by_role("button", name="Remove notes.txt").click()
    expect(answered(page)).to_contain_text("[0, 400, 600, 10]")


def test_at_a_phones_width_nothing_sticks_out(page):
    page.set_viewport_size({"width": 320, "height": 640})
    try_on(page, "Detections", name="a" * 200)
    answered(page)
    page.get_by_text("Call it from code").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(page.locator("#picture")).to_be_in_viewport(ratio=1)


def test_it_asks_for_the_token_and_says_when_the_gateway_has_gone(page, sides):
    with gateway_to(sides.server.address("grpc"), token="s3cret") as url:
        page.goto(url)
        for token, note in (("wrong", "Whoever runs it"), ("s3cret", "That token was refused")):
            expect(page.get_by_role("dialog")).to_contain_text(note)
            page.get_by_label("This gateway needs a token").fill(token)
            page.keyboard.press("Enter")
        try_on(page, "Embedding")
        expect(answered(page)).to_have_count(1)
        assert "$TRITON_MODEL_TOKEN" in page.content() and "s3cret" not in page.content()
    page.get_by_label("Model").select_option("Matte")
    expect(page.get_by_role("alert")).to_contain_text("The gateway cannot be reached")
