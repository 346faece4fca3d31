"""The three layouts give the same JSON. `make zoo` shows it for the real exports."""

import pytest

from tests.support.data import DATA, PHOTOS
from tests.support.sides import Sides
from tests.zoo.stand_in import write_export
from zoo import layouts, photos, product
from zoo.recording import Recording
from zoo.rows import ROWS

FEEDS = ["yolo-batch-4", "yolo-dynamic", "hf-detr-mask", "rtdetr-with-sizes", "tv-faster-rcnn"]
HEADS = ["yolo-obb", "yolo-segment", "yolov5", "yolox-random-decoded", "hf-vit"]


@pytest.mark.parametrize("name", FEEDS + HEADS)
def test_for_the_stand_in_of_a_real_export(name, tmp_path):
    row, repository = ROWS[name], tmp_path / "models"
    file = write_export(Recording.load(name), tmp_path)
    layouts.write(repository, file, product.flags(row, tmp_path), "net")
    files = [photos.file(photos.RECORDED, tmp_path)] * 2
    with Sides(repository) as sides:
        model = sides.named("fake").__getitem__
        assert list(layouts.differences(model, "net", files, row.parameters)) == []


@pytest.mark.data
@pytest.mark.server
def test_for_trained_yolox_on_the_real_server(tmp_path):
    labels, files = ["--labels", str(DATA / "labels/coco80.txt")], sorted(PHOTOS.glob("*.jpg"))
    layouts.write(tmp_path, DATA / "models/yolox_nano.onnx", [*labels, "--assume"], "net")
    with Sides(tmp_path) as sides:
        model = sides.named("grpc").__getitem__
        assert "cup" in str(model("net-gpu").predict(PHOTOS / "coffee.jpg"))
        assert list(layouts.differences(model, "net", files, {"confidence": 0.3})) == []
