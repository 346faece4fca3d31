"""The page in Chromium, through the gateway, to a real Triton."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageColor
from playwright.sync_api import expect, sync_playwright

from tests.support.data import EXAMPLES, PHOTOS
from tests.support.gateways import gateway_to
from tests.support.models import IMAGE, config, encoded, write_model
from tests.support.pages import (
    PATCH,
    add,
    answered,
    bright,
    choose,
    downloaded,
    drop,
    hull,
    on_screen,
    saved,
    show,
    try_on,
)
from tests.support.pipelines import painted, write_preset, write_seeing
from triton_python_model.formats import Detections, Keypoints, Texts

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")
pytestmark = [pytest.mark.server, pytest.mark.weights, needs_chromium]
expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=alert(1)>, \"'"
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
def tab():
    """One for all tests, since a new one takes as long as many a test."""
    with sync_playwright() as playwright:
        # Otherwise it encodes a PNG only while it is idle, which may take seconds to come.
        flags = ["--enable-blink-features=NoIdleEncodingForWebTests"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        yield browser.new_page(permissions=["clipboard-read"])


@pytest.fixture(scope="module")
def listing(url, tab):
    return tab.request.get(f"{url}/models", timeout=60_000).body()


@pytest.fixture
def page(tab, url, listing):
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: faults.append(dialog) or dialog.dismiss(),
        "request": lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.route(f"{url}/models", lambda route: route.fulfill(body=listing))  # It runs DETR.
    tab.goto(url)
    expect(tab.get_by_label("Model")).to_be_visible()
    yield tab
    tab.evaluate("sessionStorage.clear()")
    tab.unroute_all(behavior="ignoreErrors")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


def expect_problem(page, message, may_retry):
    expect(page.locator("#problem-text")).to_have_text(message)
    assert page.get_by_role("button", name="Try again").is_visible() == may_retry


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

    page.get_by_label("Classes", exact=True).select_option("spoon")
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
    page.get_by_label("Most objects", exact=True).fill("1")
    expect(page.get_by_text("More were found. Raise “Most objects”")).to_be_visible()
    page.get_by_label("Best guesses (classify)").fill("2")
    (entry,) = saved(page, "JSON")["task_outputs"]
    (best,) = entry["detection"]["objects"]
    assert len(best["attributes"]["classify"]["classification"]["top_k"]) == 2

    page.get_by_label("Confidence slider").press("End")
    expect(page.get_by_text("Nothing was found. A lower confidence")).to_be_visible()
    page.get_by_label("Confidence", exact=True).fill("7")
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
        page.get_by_label("Best guesses").fill("2")
    page.get_by_label("Best guesses").fill("4")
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
    choose(page, "Depth")
    expect(answered(page)).to_contain_text("From 2 (dark) to 7 (light)")
    colours = saved(page, "PNG")[200, [100, 300, 500], :3].tolist()
    assert colours == [list(ImageColor.getrgb("grey")), [20, 10, 70], [250, 250, 170]]


def test_turned_boxes_and_skeletons(page):
    try_on(page, "Texts")
    lines = bright(saved(page, "PNG"))
    assert lines[250, 350] and lines[350, 250] and not lines[398, 202]
    choose(page, "Keypoints")
    lines = bright(saved(page, "PNG"))
    assert lines[200, 50] and lines[200, 65] and not lines[200, 185]  # 4 is not joined to 5.


@pytest.mark.parametrize("model", ["Detections", "Texts"])
def test_names_and_text_stay_text(page, model):
    try_on(page, model, name=MARKUP)
    expect(answered(page).locator("bdi")).to_have_text(MARKUP)
    expect(page.locator(".photo span")).to_have_text(MARKUP)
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
    choose(page, "Embedding")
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


def test_a_superseded_call_is_aborted(page):
    page.route("**/models/Embedding", lambda route: None)
    with page.expect_request("**/models/Embedding"):
        try_on(page, "Embedding")
    with page.expect_event("requestfailed") as failed:
        choose(page, "Detections")
    assert failed.value.url.endswith("/models/Embedding")


def test_it_asks_for_the_token_and_says_when_the_gateway_has_gone(page, sides, listing):
    def list_if_let_in(route):  # To list them, it would run DETR.
        is_let_in = route.request.headers.get("authorization") == "Bearer s3cret"
        route.fulfill(body=listing) if is_let_in else route.continue_()

    with gateway_to(sides.server.address("grpc"), token="s3cret") as url:
        page.route(f"{url}/models", list_if_let_in)
        page.goto(url)
        for token, note in (("wrong", "Whoever runs it"), ("s3cret", "That token was refused")):
            expect(page.get_by_role("dialog")).to_contain_text(note)
            page.get_by_label("This gateway needs a token").fill(token)
            page.keyboard.press("Enter")
        try_on(page, "Embedding")
        expect(answered(page)).to_have_count(1)
        assert "$TRITON_MODEL_TOKEN" in page.content() and "s3cret" not in page.content()
    choose(page, "Matte")
    expect(page.get_by_role("alert")).to_contain_text("The gateway cannot be reached")


def test_escape_closes_the_token_box_once_and_sends_nothing(page, sides, listing):
    with gateway_to(sides.server.address("grpc"), token="s3cret") as url:
        page.route(f"{url}/models", lambda route: route.fulfill(body=listing))
        page.goto(f"{url}/#Embedding")
        add(page, *((f"{number}.png", PATCH) for number in range(4)))
        token = page.get_by_label("This gateway needs a token")
        token.fill("s3cret")
        page.keyboard.press("Escape")
        expect(page.get_by_text("Failed").locator("visible=true")).to_have_count(4)
        expect(page.get_by_role("dialog")).to_be_hidden()
        expect_problem(page, "This gateway needs a token.", may_retry=True)

        page.get_by_role("button", name="Try again").click()
        token.fill("s3cret")
        page.keyboard.press("Enter")
        expect(answered(page)).to_have_count(1)
        expect(page.locator(".photo.stale")).to_have_count(0)


def test_a_file_past_the_limit_is_named_with_its_size(page, sides, listing):
    with gateway_to(sides.server.address("grpc"), "--max-body-bytes=100000") as url:
        page.route(f"{url}/models", lambda route: route.fulfill(body=listing))
        page.goto(url)
        try_on(page, "Embedding", bytes(250_000), MARKUP)
        expect_problem(page, f"{MARKUP} is 0.25 MB. The limit is 0.1 MB.", may_retry=False)
        add(page, (MARKUP, b""))
        expect_problem(page, f"{MARKUP}: the file is empty.", may_retry=False)


def test_each_failure_is_told_in_plain_words(page):
    model_limit = "upload: the file is larger than 67,108,864 bytes (max_file_bytes)"
    size = f"photo.png is {len(encoded(PATCH)) / 1e6:.4g} MB."
    failures = [
        (
            503,
            "too many requests are in flight",
            "The model is busy or is not running. Try again shortly.",
        ),
        (404, "GET /models lists those.", "The gateway does not have this model now."),
        (500, "it failed. The request's id is 1a.", "It failed. The request's id is 1a."),
        (502, None, "The gateway cannot be reached."),
        (504, None, "The answer took too long."),
        (200, None, "The page cannot read the gateway's answer."),
        (413, None, f"{size} That is more than the server takes."),
        (400, model_limit, f"{size} The limit is 67.11 MB."),
    ]
    reply = {}
    page.route("**/models/*", lambda route: route.fulfill(**reply))
    for number, (status, said, shown) in enumerate(failures):
        reply.update(status=status, body=json.dumps({"error": said}) if said else "<p>A proxy")
        choose(page, ("Texts", "Depth")[number % 2]) if number else try_on(page, "Texts")
        expect_problem(page, shown, may_retry=status not in (400, 413))


def test_an_answer_without_a_preview_says_so(page):
    refusal = {"status": 400, "json": {"error": "upload: it would take too much memory"}}
    start = "The model answered, but the photo cannot be shown."
    page.route("**/page/preview", lambda route: route.abort(), times=1)
    try_on(page, "Detections")
    expect(answered(page)).to_have_count(1)
    expect_problem(page, f"{start} The gateway cannot be reached.", may_retry=True)
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("button", name="Save PNG")).to_be_enabled()
    expect(page.get_by_role("alert")).to_be_hidden()

    page.route("**/page/preview", lambda route: route.fulfill(**refusal))
    add(page, ("vast.png", PATCH))
    expect_problem(page, f"{start} vast.png: it would take too much memory.", may_retry=False)


def test_a_folder_gives_its_photos_and_they_outlive_their_files(page, tmp_path):
    (folder := tmp_path / "trip").joinpath("day").mkdir(parents=True)
    (empty := tmp_path / "empty").mkdir()
    for name in ("10.png", "9.PNG", "day/a.png", "._9.png", "../chosen.png"):
        (folder / name).write_bytes(encoded(PATCH))
    for number in range(150):  # A browser lists a hundred at a time.
        (folder / f"{number}.txt").touch()
    choose(page, "Embedding")
    drop(page, empty, folder)
    expect_problem(page, "empty has no photos in it.", may_retry=False)
    names = page.locator(".photo span")
    expect(names).to_have_text(["empty", "9.PNG", "10.png", "a.png"])
    add(page, tmp_path / "chosen.png")
    expect(names).to_have_count(5)

    shutil.rmtree(folder)
    (tmp_path / "chosen.png").write_bytes(b"something else")
    choose(page, "Detections")
    expect(page.locator(".photo.stale")).to_have_count(0)
    expect(page.locator(".photo strong:visible")).to_have_count(1)
    expect(answered(page)).to_have_count(1)


def test_a_new_photo_and_a_broken_one_come_into_view(page):
    good = [(f"{number}.png", PATCH[:50, :150]) for number in range(9)]
    photos = page.locator(".photo")
    choose(page, "Embedding")
    add(page, *good)
    expect(photos.nth(8)).to_be_in_viewport(ratio=0.99)
    expect(photos.first).not_to_be_in_viewport(ratio=0.5)
    expect(photos.first).to_have_css("font-weight", "600")
    expect(photos.last).to_have_css("font-weight", "400")

    page.set_viewport_size({"width": 360, "height": 640})
    held = []
    page.reload()
    page.route("**/page/preview", lambda route: held.append(route), times=1)
    with page.expect_request("**/page/preview"):
        add(page, *good[:4], ("broken.png", b"words"))
    expect(photos.nth(4)).to_be_in_viewport(ratio=0.99)
    photos.first.scroll_into_view_if_needed()
    held[0].continue_()
    expect(photos.last.get_by_text("Failed")).to_be_in_viewport(ratio=0.99)
    expect(photos.first.get_by_text("Failed")).to_be_hidden()


def test_typing_in_the_classes_menu_adds_only_what_was_chosen(page, url, listing):
    labels = ["parking meter", "person", "dog", "donut"]
    models = [model | {"labels": labels} for model in json.loads(listing)]
    page.route(f"{url}/models", lambda route: route.fulfill(json=models))
    page.reload()
    choose(page, "sorted")
    menu = page.get_by_label("Classes", exact=True)

    def chips():
        return [text[:-2] for text in page.locator("#controls button").all_inner_texts()]

    menu.press_sequentially("person")
    assert chips() == ["person"]
    for key in ("Enter", "ArrowDown", "ArrowDown", "Tab"):
        page.keyboard.press(key)
    assert chips() == ["person", "donut"]
    for key in ("ArrowDown", "End", "ArrowUp"):  # It passes over one that was chosen before.
        menu.press(key)
    assert chips() == ["person", "donut", "parking meter"]
    expect(page.locator("#curl")).to_contain_text("?classes=person%2Cdonut%2Cparking+meter'")


def test_common_controls_come_first_and_a_bad_value_marks_its_own_field(page):
    try_on(page, "sorted")
    titles = ["Confidence", "Classes", "Most objects", "Class confidence", "Class ids"]
    expect(page.locator("#controls label")).to_have_text([*titles, "Best guesses (classify)"])
    assert all(page.locator("#controls small").all_inner_texts())
    for title, bad, good, words in (
        ("Class confidence", "fork=0.3", "cup=0.3", "Class confidence: 'fork' is not a label"),
        ("Best guesses (classify)", "0", "1", "Best guesses (classify) must be a whole number"),
    ):
        field = page.get_by_label(title)
        field.fill(bad)
        field.blur()
        expect(field).to_have_accessible_description(re.compile(re.escape(words)))
        assert page.locator("[aria-invalid=true]").count() == 1
        assert page.locator(".photo strong").is_hidden()
        assert page.get_by_role("button", name="Try again").is_hidden()
        field.fill(good)
        field.blur()
        expect(field).to_have_attribute("aria-invalid", "false")


def test_a_first_visit_shows_the_tasks_and_opens_on_one_that_keeps_the_photo(page, url, listing):
    named = {model["name"]: model for model in json.loads(listing)}
    models = [named["Matte"], named["Depth"], named["Texts"] | {"name": MARKUP}]
    page.route(f"{url}/models", lambda route: route.fulfill(json=models))
    page.goto(url)
    menu = page.get_by_label("Model")
    expect(menu.locator("option")).to_have_text(
        ["Matte · matte", "Depth · depth", f"{MARKUP} · OCR"]
    )
    expect(menu).to_have_value(MARKUP)


def test_the_model_follows_the_address_and_is_in_the_names_of_saved_files(page, url):
    try_on(page, "Depth", name="my.photo.png")
    assert downloaded(page, "JSON").suggested_filename == "my.photo-Depth.json"
    page.goto(f"{url}/#Texts")
    expect(page.locator("#objects bdi")).to_have_text(MARKUP)
    names = [downloaded(page, kind).suggested_filename for kind in ("JSON", "PNG", "text")]
    assert names == ["my.photo-Texts.json", "my.photo-Texts.png", "my.photo-Texts.txt"]
    page.goto(f"{url}/#absent")
    expect(page).to_have_url(f"{url}/#Texts")


def test_text_is_copied_and_saved_as_it_was_read(page):
    lines = ["Total:  5 €", "שלום עולם!", MARKUP]
    expect(page.get_by_role("button", name="Copy the text")).to_be_hidden()
    show(page, Texts(xyxy=[[9, y, 200, y + 20] for y in (9, 59, 99)], texts=lines, scores=[1] * 3))
    page.get_by_role("button", name="Copy the text").click()
    assert page.evaluate("navigator.clipboard.readText()") == "\n".join(lines)
    assert downloaded(page, "text").path().read_bytes().decode() == "\n".join([*lines, ""])


def test_right_to_left_text_ends_on_the_left(page):
    rows = show(page, Texts(xyxy=[[100, 200, 300, 240]], texts=["שלום________"]))
    expect(rows.locator("bdi")).to_have_css("direction", "rtl")
    above = saved(page, "PNG")[:198]
    left, top, right, _ = hull(bright(above))
    # The underscores lie below the letters.
    letters = hull(above[top + 1 : top + 11, left + 1 : right - 1, 0] < 128)
    assert letters[0] > (right - left) / 3


def test_classes_and_an_embedding_are_drawn_as_a_legend(page):
    def tags():  # Each is a run of bright rows in the left margin of the tags.
        return np.diff(np.int_(bright(saved(page, "PNG"))[:, 9])).clip(0).sum()

    try_on(page, "Embedding")
    assert tags() == 1
    choose(page, "classify")
    page.get_by_label("Best guesses").fill("3")
    expect(answered(page)).to_have_count(3)
    assert tags() == 3


def test_an_inner_object_with_no_class_has_its_attributes_name(page):
    face = Keypoints(keypoints=[[[150, 80, 1]]], xyxy=[[130, 60, 170, 100]], scores=[0.8])
    plate = Texts(xyxy=[[320, 60, 380, 80]], texts=["AB 12"])
    found = Detections(
        xyxy=[[100, 40, 200, 300], [300, 40, 400, 300]], scores=[1, 1], labels=["person", "car"]
    )
    rows = show(page, found.with_attributes(face=[face, None], plate=[None, plate]))
    expect(rows.locator("bdi")).to_have_text(["person", "face", "car", "AB 12"])
    expect(page.get_by_label("The text that was read")).to_have_value("AB 12")


def test_no_label_hides_an_object_in_a_saved_picture(page):
    grid = np.stack(np.meshgrid(np.arange(12) * 200, np.arange(12) * 110), axis=-1).reshape(-1, 2)
    small = np.hstack([grid + 600, grid + 660])
    boxes = [*small.tolist(), [2880, 900, 3400, 1400]]  # The last is just over 2% of the picture.
    found = Detections(xyxy=boxes, scores=[0.9] * 145, labels=["traffic light"] * 145)
    show(page, found, np.zeros((3000, 4000, 3), np.uint8))
    drawn = np.asarray(Image.open(downloaded(page, "PNG").path()).getchannel("G")) > 60
    assert [
        box for box in boxes if drawn[box[1] + 12 : box[3] - 12, box[0] + 12 : box[2] - 12].any()
    ] == []
    assert drawn[540:590].mean() > 0.2  # There are labels above the first row.


def test_a_zoomed_picture_keeps_its_spot_until_the_model_changes(page):
    try_on(page, "Matte")
    answered(page)
    whole = on_screen(page)
    choose(page, "Instances")
    answered(page).click()
    for size in ({"width": 400, "height": 700}, page.viewport_size):
        page.set_viewport_size(size)
        page.get_by_label("Answer", exact=True).uncheck()
        pixels = on_screen(page)
        left, _, right, _ = hull(pixels[..., 0] > 5) / pixels.shape[1]
        assert 0.1 < left < 0.25 and left + right == pytest.approx(1, abs=0.02)
    page.get_by_label("Answer", exact=True).check()
    choose(page, "Matte")
    answered(page)
    np.testing.assert_array_equal(on_screen(page), whole)


def test_zooming_goes_to_the_highlighted_object(page):
    def patch():  # Its outline and its tag have green in them.
        pixels = on_screen(page)
        return hull((pixels[..., 0] > 200) & (pixels[..., 1] < 30))

    def width():
        return np.ptp(patch()[::2])

    box = (560, 20, 580, 40)
    row = show(
        page, Detections(xyxy=[box], scores=[1], labels=["a"]), painted((400, 600), box) * 25
    )
    left, top, right, _ = patch().tolist()
    page.locator("#picture").click(position={"x": left + 5, "y": top + 5})
    page.keyboard.press("+")
    page.get_by_role("button", name="Zoom in").click()
    assert width() == pytest.approx((right - left) * 1.5**2, abs=8)

    row.click()
    expect(row).to_have_attribute("aria-pressed", "true")
    assert width() == pytest.approx(20 * 8, abs=8)
    page.keyboard.press("+")
    assert width() == pytest.approx(20 * 8 * 1.5, abs=8)
    page.keyboard.press("Escape")
    expect(row).to_have_attribute("aria-pressed", "false")
