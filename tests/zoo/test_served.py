"""On the real server: a repository for each task, and each way of feeding a network."""

import ast

import pytest

from tests.support.sides import Sides
from tests.zoo.stand_in import write_export
from triton_python_model.testing import assert_documents_close
from zoo import photos, product
from zoo.recording import Recording
from zoo.rows import ROWS

TASKS = ["yolo-obb", "yolo-segment", "yolo-pose", "hf-segformer", "hf-multi-label", "hf-clip"]
FEEDS = ["yolo-batch-4", "hf-detr-mask", "hf-detr-mask-64", "rtdetr-with-sizes", "tv-faster-rcnn"]


@pytest.mark.server
@pytest.mark.parametrize("name", TASKS + FEEDS)
@pytest.mark.few("hf-detr-mask", "yolo-batch-4")
def test_it_answers_as_in_process(name, tmp_path):
    row, repository = ROWS[name], tmp_path / "models"
    product.new(repository, write_export(Recording.load(name), tmp_path), ["--assume"])
    files = [photos.file(photos.RECORDED, tmp_path)] * 5  # More than a fixed batch holds.
    with Sides(repository) as sides:
        local, *served = (
            sides.named(side)["ensemble"].predict(files, parameters=dict(row.parameters))
            for side in ("fake", "http", "grpc")
        )
        if name.startswith("yolo"):
            for_client = sides.named("http")["infer"]._config.parameters["metadata"]
            assert ast.literal_eval(for_client)["names"][0] == "kind a"
    assert len(local["task_outputs"]) == 5
    for document in served:
        assert_documents_close(document, local, tolerance=0, pixels=0)
