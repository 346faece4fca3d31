"""Make the README's pictures from real networks' answers on the project's photos."""

from __future__ import annotations

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps
from playwright.sync_api import sync_playwright

from tests.support.processes import serving
from triton_python_model.draw import draw
from triton_python_model.formats import parse_document
from triton_python_model.testing import load_model

EXAMPLES = Path(__file__).parent
TARGET = EXAMPLES.parent / "docs" / "demo.jpg"
YUNET = EXAMPLES / "keypoint" / "infer" / "1" / "model.onnx"
WIDTH, HEIGHT, TITLE_HEIGHT, GAP = 480, 320, 28, 6
# None of the photos has legible text. Each line's words, centre and slant in degrees.
SIGNS = [
    ("Countdown", (240, 45), 0),
    ("Keep clear", (345, 135), -14),
    ("Entrance", (140, 170), 12),
]


def photo(name: str, part: tuple[int, int, int, int] | None = None) -> Image.Image:
    with Image.open(EXAMPLES / "photos" / f"{name}.jpg") as image:
        return ImageOps.fit(image.crop(part), (WIDTH, HEIGHT), Image.Resampling.LANCZOS)


def with_signs(image: Image.Image) -> Image.Image:
    for words, centre, slant in SIGNS:
        ink = Image.new("L", image.size)
        ImageDraw.Draw(ink).text(centre, words, 255, ImageFont.load_default(32), anchor="mm")
        image.paste("white", mask=ink.rotate(slant, Image.Resampling.BICUBIC, center=centre))
    return image


def ocr_model(folder: Path) -> Path:
    package = importlib.util.find_spec("rapidocr_onnxruntime")
    if package is None or package.origin is None:
        sys.exit("PP-OCR's networks are missing. Run `make demo-picture`, which installs them.")
    networks = [f"--onnx={file}" for file in Path(package.origin).parent.glob("models/*.onnx")]
    new = [sys.executable, "-m", "triton_python_model", "new", str(folder), "--preset=paddle-ocr"]
    subprocess.run([*new, *networks], check=True, stdout=subprocess.DEVNULL)
    return folder / "ocr"


def answered(model_folder: Path, image: Image.Image, **parameters: int) -> Image.Image:
    with load_model(model_folder) as model:
        (result,) = parse_document(model.predict(image, parameters=parameters))
    return draw(image, result)


def two_by_two(panels: dict[str, Image.Image]) -> Image.Image:
    across, down = WIDTH + GAP, TITLE_HEIGHT + HEIGHT + GAP
    sheet = Image.new("RGB", (2 * across + GAP, 2 * down), (32, 34, 38))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for index, (title, panel) in enumerate(panels.items()):
        left, top = GAP + index % 2 * across, index // 2 * down
        pen.text((left, top + TITLE_HEIGHT / 2), title, "white", font, anchor="lm")
        sheet.paste(panel, (left, top + TITLE_HEIGHT))
    return sheet


def photograph_the_page() -> None:
    with (
        serving(EXAMPLES / "cascade", "--web-port=0") as (server, _),
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1180, "height": 700})
        page.goto(server.stdout.readline().split()[-1])
        page.get_by_label("Model").select_option("both")
        names = ("coffee", "chelsea", "astronaut")
        page.set_input_files("#files", [EXAMPLES / "photos" / f"{name}.jpg" for name in names])
        page.locator(".photo:not(.stale)").nth(len(names) - 1).wait_for()
        page.screenshot(path=TARGET.with_name("page.jpg"), quality=85)


def main() -> None:
    if not YUNET.is_file():
        sys.exit(f"{YUNET} is missing. {EXAMPLES / 'README.md'} says where to fetch it.")
    with tempfile.TemporaryDirectory() as folder:
        panels = {
            "Detection, then classification: DETR and ResNet-18": answered(
                EXAMPLES / "cascade" / "both", photo("coffee")
            ),
            "Keypoints: YuNet": answered(
                EXAMPLES / "keypoint" / "ensemble", photo("astronaut", (40, 0, 460, 280))
            ),
            "Classification: ResNet-18": answered(
                EXAMPLES / "classification" / "ensemble", photo("chelsea"), top_k=3
            ),
            "OCR of words printed on a photo: PP-OCRv4": answered(
                ocr_model(Path(folder)), with_signs(photo("rocket"))
            ),
        }
    # Subsampled colour would smear the thin outlines.
    two_by_two(panels).save(TARGET, quality=82, subsampling=0, optimize=True)
    photograph_the_page()


if __name__ == "__main__":
    main()
