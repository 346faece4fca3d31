"""No image takes a model's instance, or the gateway, past 1.2 GB. Each runs under a cap."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from tests.support import large_files as large
from tests.support.echo import PRE
from tests.support.gateways import curl, form, gateway_process
from tests.support.models import GEOMETRY, IMAGE, config, encoded, write_model
from tests.support.pipelines import write_pipeline_model
from tests.support.processes import cap_memory, instances_of, megabytes, wait_until
from tests.support.sides import caught
from triton_python_model.formats import parse_document

pytestmark = pytest.mark.server

BOUND = 1200  # In megabytes.
BOMBS = large.bombs()
PHONE = large.jpeg(large.PHONE, exif=large.turned())
HOOKED = """
from triton_python_model import PreImageModel

class TritonPythonModel(PreImageModel):
    def prepare(self, image):
        return super().prepare(image)
"""
# It decodes nothing, so the gateway is on its own with a file.
BLIND = """
import os, time
from triton_python_model import PostDetectionModel

class TritonPythonModel(PostDetectionModel):
    def post_process_per_image(self, inputs, context):
        while os.path.exists(context.parameters.get("wait_while", "")):
            time.sleep(0.02)
        return [[1, 2, 3, 4, 0.5]], ["thing"]
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("memory")
    outputs = {"pixels": ("FP32", [3, 640, 640])} | GEOMETRY
    write_model(root / "pre", config(IMAGE, outputs, batch=8, threads=4), PRE)
    write_model(root / "hooked", config(IMAGE, outputs, batch=8, threads=4), HOOKED)
    write_model(root / "blind", config(IMAGE, batch=8), BLIND)
    views = "image.tiles(int(context.parameters['side']))[:2]"
    write_pipeline_model(root, "parts", f"return self.call('blind', {views})[-1]", batch=8)
    return root


@pytest.fixture
def capped(sides):
    """Gives a function that gives a model. Afterwards, none of those has passed the bound."""
    used = set()

    def model(name):
        (pid,) = instances_of(sides.server.process.pid, name)
        if pid not in used:
            cap_memory(pid, BOUND)
        used.add(pid)
        return sides.named("grpc")[name]

    yield model
    assert [peak for pid in used if (peak := megabytes(pid, "VmHWM")) > BOUND] == []


def infer(model, *files, **parameters):
    return model.infer({"image": np.array(files, object)[:, None]}, parameters=parameters)


@pytest.mark.parametrize("name", ["pre", "hooked", "parts"])
def test_a_small_file_of_a_huge_image_is_refused_by_its_header(name, capped):
    assert len(BOMBS["lossless WebP"]) < 40
    for file in BOMBS.values():
        error = caught(infer, capped(name), file)
        assert error.code == "INVALID_ARG"
        assert "16000 x 16000 would take" in str(error) and "(max_decode_bytes)" in str(error)


@pytest.mark.parametrize(
    ("name", "file"),
    [("pre", PHONE), ("hooked", PHONE), ("pre", large.as_samsung_writes(PHONE))],
    ids=["plain", "hooked", "samsung"],
)
@pytest.mark.few("plain", "samsung")
def test_a_phones_200_megapixels_are_read(name, file, capped):
    found = infer(capped(name), file)
    assert found["geometry"][0, :2].tolist() == list(large.PHONE[::-1])
    np.testing.assert_allclose(found["pixels"], 128 / 255)


def test_threads_share_the_bound_and_a_failed_image_is_let_go(capped):
    whole = large.png(7500)  # It takes 450 MB.
    assert infer(capped("pre"), *[whole] * 4)["geometry"][:, 0].tolist() == [7500] * 4
    assert "truncated" in str(caught(infer, capped("pre"), *[whole[:-2000]] * 8))


def test_a_pipeline_counts_its_views(capped):
    assert len(parse_document(capped("parts").predict(PHONE, parameters={"side": 640}))[0]) == 1
    error = caught(infer, capped("parts"), large.jpeg((9000, 12_000)), side=9000)
    assert "with a view of 9000 x 9000, would take" in str(error)


def test_the_gateway_has_the_same_bound(sides):
    with gateway_process(sides.server.address("grpc")) as (url, pid):

        def post(path, file, *more):
            return curl(f"{url}/{path}", "--data-binary", "@-", *more, input=file)

        assert post("page/preview", large.png(8)).status == 200
        cap_memory(pid, BOUND)
        for file in BOMBS.values():
            for reply in (
                post("page/preview", file),
                post("models/blind", file, "-HAccept:image/png"),
            ):
                assert reply.status == 400 and "16000 x 16000 would take" in reply.failure[1]
        sizes = post("models/blind", BOMBS["PNG with EXIF"]).json["image_sizes"]
        assert sizes == [{"width": 16_000, "height": 16_000}]
        assert Image.open(io.BytesIO(post("page/preview", PHONE).body)).size == (6120, 8160)
        assert megabytes(pid, "VmHWM") < BOUND


@pytest.mark.parametrize("protocol", ["grpc", "http"])
@pytest.mark.few("grpc")
def test_the_gateway_holds_an_upload_about_once(protocol, sides, tmp_path):
    size, file, busy = 57 * 2**20, tmp_path / "large.png", tmp_path / "busy"
    file.write_bytes(encoded(Image.new("RGB", (8, 8))).ljust(size, b"\0"))
    with (
        gateway_process(f"{protocol}://{sides.server.address(protocol)}") as (url, pid),
        ThreadPoolExecutor(8) as pool,
    ):
        assert curl(f"{url}/models/blind", "-d", "small").status == 200
        before, tritons = (megabytes(p, "VmRSS") for p in (pid, sides.server.process.pid))
        cap_memory(pid, BOUND)
        busy.touch()
        try:
            ways = [form(file), ["--data-binary", f"@{file}"]] * 4
            replies = [pool.submit(curl, f"{url}/models/blind?wait_while={busy}", *w) for w in ways]
            # All eight are then in flight at once.
            wait_until(lambda: megabytes(sides.server.process.pid, "VmRSS") > tritons + 8e-6 * size)
        finally:
            busy.unlink()
        assert [reply.result().status for reply in replies] == [200] * 8
        assert megabytes(pid, "VmHWM") - before < 1.5 * 8e-6 * size
