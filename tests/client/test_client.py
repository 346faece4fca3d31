import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from tests.support.echo import PRE, labels_in, pixels, write_pipeline
from tests.support.models import GEOMETRY, config, encoded, ensemble, write_model
from tests.support.tls import tls_proxy, write_certificate
from triton_python_model._local.server.process import Server
from triton_python_model._tensors import NUMPY_TYPES, numpy_type
from triton_python_model.client import TritonRemoteModel
from triton_python_model.errors import InferenceError, InvalidInputError, ResultError
from triton_python_model.formats import parse_document

SERVER_OPTIONS = {"header_pattern": "^x_"}
FLOATS = ("FP32", [-1])
ECHO = """
import json
import triton_python_backend_utils as pb

class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        self.pairs = [(i["name"], o["name"]) for i, o in zip(config["input"], config["output"])]
        self.refusals = 0

    def execute(self, requests):
        (request,) = requests
        if self.refusals < json.loads(request.parameters()).get("refuse", 0):
            self.refusals += 1
            return [pb.InferenceResponse(error=pb.TritonError("busy", pb.TritonError.UNAVAILABLE))]
        self.refusals = 0
        inputs = [(name, pb.get_input_tensor_by_name(request, i)) for i, name in self.pairs]
        return [pb.InferenceResponse([
            pb.Tensor(name, t.as_numpy()) for name, t in inputs
        ])]
"""
TYPES = [name.removeprefix("TYPE_") for name in NUMPY_TYPES]
TENSOR_FORM = {"output10": ("FP32", [-1, 4]), "output2": ("STRING", [-1]), "output1": FLOATS}


def echo(folder, outputs, **options):
    inputs = {f"in_{name}": spec for name, spec in outputs.items()}
    return write_model(folder, config(inputs, outputs, **options), ECHO)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = write_pipeline(tmp_path_factory.mktemp("client"))
    echo(root / "types", {kind: (kind, [-1]) for kind in TYPES}, metadata='{"ok": true}')
    echo(root / "unsorted", TENSOR_FORM, metadata="{'names': {0: 'a'}, 'size': (1, 2)}")
    versions = echo(
        root / "versions", {"y": FLOATS}, more="version_policy { all {} }", metadata="os.getcwd()"
    )
    (versions / "2").mkdir()
    (versions / "2" / "model.py").write_text(ECHO.replace("t.as_numpy()", "t.as_numpy() * 2"))
    through_dlpack = ECHO.replace("(name, t.as_numpy())", ".from_dlpack(name, t.to_dlpack())")
    write_model(
        root / "bfloat", config({"in_y": ("BF16", [-1])}, {"y": ("BF16", [-1])}), through_dlpack
    )
    classifier = config({"x": FLOATS}, {"y": FLOATS}).replace('"y"', '"y" label_filename: "l.txt"')
    (write_model(root / "classifier", classifier, ECHO) / "l.txt").write_bytes(
        "\ufeffa: b\r\n猫\r\n\r\n".encode()
    )
    write_model(
        root / "wrapped",
        ensemble({"x": FLOATS}, {"y": FLOATS}, ("classifier", {"x": "x"}, {"y": "y"})),
    )
    for name, dims in (("hwc", [-1, -1, 3]), ("chw", [3, -1, -1])):
        outputs = {"pixels": ("UINT8", [1, 1, 3])} | GEOMETRY
        write_model(root / name, config({"image": ("UINT8", dims)}, outputs, layout="hwc"), PRE)
    return root


@pytest.mark.server
def test_ways_to_name_a_model(sides):
    http, grpc = (sides.server.address(protocol) for protocol in ("http", "grpc"))
    for address, protocol, arguments in [
        (http, "http", (f"http://{http}/versions/detect",)),
        (http, "http", (http, "versions", "http")),
        (grpc, "grpc", (f"grpc://{grpc}/versions",)),
        (grpc, "grpc", (f"{grpc}/versions/",)),
        (grpc, "grpc", (grpc, "versions")),
    ]:
        with TritonRemoteModel(*arguments) as model:
            assert (model.url, model.endpoint) == (address, "versions")
            assert model.InferInput.__module__.startswith(f"tritonclient.{protocol}")
            assert model.InferRequestedOutput.__module__.startswith(f"tritonclient.{protocol}")
            assert model.triton_client.is_model_ready("versions")
            assert model.predict({"in_y": [[1]]})["task"] == "TASK_UNSPECIFIED"
        with pytest.raises(InferenceError, match="closed"):
            model([[1]])


@pytest.mark.parametrize(
    "url", ["127.0.0.1:1", "ftp://127.0.0.1:1/m", "http:///", "http://127.0.0.1:80o0/m"]
)
def test_a_url_that_names_no_model(url):
    with pytest.raises(InvalidInputError, match="does not name a model"):
        TritonRemoteModel(url)


def test_attributes(real):
    model = real["unsorted"]
    assert model.input_names == ["in_output10", "in_output2", "in_output1"]
    assert model.output_names == ["output1", "output10", "output2"]
    assert model.input_formats == ["TYPE_FP32", "TYPE_STRING", "TYPE_FP32"]
    assert model.np_input_formats == [np.float32, np.object_, np.float32]
    assert model.metadata == {"names": {0: "a"}, "size": (1, 2)}
    assert real["types"].metadata == {"ok": True}
    assert real["versions"].metadata is real["ensemble"].metadata is None


def test_calling_casts_floats_only(real):
    outputs = real["unsorted"](np.float64([[[1, 2, 3, 4]]]), [["猫\0"]], np.int8([[7]]))
    assert [(a.dtype, a.tolist()) for a in outputs] == [
        (np.float64, [[7]]),
        (np.float64, [[[1, 2, 3, 4]]]),
        (object, [["猫\0".encode()]]),
    ]
    assert real["versions"](np.uint8([[200]]))[0].tolist() == [[400]]
    with pytest.raises(ResultError, match="does not fit TYPE_FP16"):
        real["versions"](np.float16([[60_000]]))


def test_every_type_comes_back_intact(real):
    def extremes(kind):
        dtype = np.dtype(numpy_type(f"TYPE_{kind}"))
        if dtype.kind in "bO":
            return np.array([[True, False] if dtype.kind == "b" else [b"\xff\0", b""]], dtype)
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        return np.array([[limits.min, limits.max]], dtype)

    outputs = real["types"](*map(extremes, TYPES))
    for kind, array in zip(sorted(TYPES), outputs, strict=True):
        np.testing.assert_array_equal(array, extremes(kind), strict=True)
    with pytest.raises(InvalidInputError, match="'in_UINT8': 257 does not fit"):
        real["types"]([[True]], [[257]])


def test_bfloat16(real):
    assert real["bfloat"](np.float32([[1.5, -2]]))[0].tolist() == [[1.5, -2]]
    assert (
        parse_document(real["bfloat"].predict({"in_y": [[1.5]]}))[0]["y"].dtype.name == "bfloat16"
    )


def test_a_large_response(real):
    assert real["versions"](np.ones((1, 10_000_000), np.float32))[0].sum(dtype=float) == 20_000_000


def test_versions(real):
    with TritonRemoteModel(real.url("versions"), version=1) as first:
        assert (first([[1.0]])[0].item(), real["versions"]([[1.0]])[0].item()) == (1, 2)


def test_errors_name_the_server_and_the_model(real):
    with pytest.raises(InferenceError, match=rf"model 'nobody' at {real.name}://127\.0\.0\.1:\d+"):
        TritonRemoteModel(real.url("nobody"))
    with pytest.raises(
        InferenceError, match=rf"model 'ensemble' at {real.name}://.* image 5: the file is empty"
    ):
        real["ensemble"].predict([pixels(1)] * 5 + [b""])


def test_retries_are_bounded(real):
    with TritonRemoteModel(real.url("versions"), retries=2) as model:
        assert model([[1.0]], parameters={"refuse": 2})[0].item() == 2
        with pytest.raises(InferenceError, match="busy") as caught:
            model([[1.0]], parameters={"refuse": 3})
        model([[1.0]])
    assert caught.value.code == "UNAVAILABLE"


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_no_server(scheme):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InferenceError, match=f"model 'm' at {scheme}://127") as caught:
            TritonRemoteModel(f"{scheme}://127.0.0.1:{unused.getsockname()[1]}/m", retries=1)
    assert caught.value.code == "UNAVAILABLE"


def test_a_timeout_leaves_the_client_usable(real):
    with TritonRemoteModel(real.url("ensemble"), timeout=2) as model:
        with pytest.raises(InferenceError) as caught:
            model.predict(pixels(1), parameters={"sleep": 2.3})
        assert caught.value.code == "DEADLINE_EXCEEDED"
        assert labels_in(model.predict(pixels(2))) == ["2"]


def test_threads_share_one_client(real):
    with TritonRemoteModel(real.url("ensemble")) as model, ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda red: labels_in(model.predict(pixels(red))), range(60)))
    assert found == [[str(red)] for red in range(60)]


@pytest.mark.server
def test_one_headers_dict_serves_both_protocols(sides):
    headers = {"X_PREFIX": 7}
    for protocol in ("http", "grpc"):
        model = sides.named(protocol)["ensemble"]
        assert labels_in(model.predict(pixels(1), headers=headers)) == ["71"]
        with pytest.raises(InvalidInputError, match="printable ASCII"):
            model.predict(pixels(1), headers={"x_prefix": "a\r\nx_other: b"})
    assert headers == {"X_PREFIX": 7}


def test_predict_takes_every_kind_of_image_in_order(side, tmp_path):
    path = tmp_path / "é 1.png"
    path.write_bytes(encoded(pixels(0)))
    images = [
        path,
        encoded(pixels(1)),
        Image.fromarray(pixels(2)),
        pixels(3),
        pixels(4).transpose(2, 0, 1),
    ]
    images += [
        bytearray(encoded(pixels(5))),
        np.full((5, 5), 6, np.uint8),
        pixels(7, (9, 9)),
        pixels(8),
    ]
    model = side["ensemble"]
    assert labels_in(model.predict(images)) == list("012345678")
    assert [labels_in(model.predict(image)) for image in (str(path), *images[1:])] == [
        [c] for c in "012345678"
    ]
    assert labels_in(model.predict(np.stack([pixels(1), pixels(2)]))) == ["1", "2"]
    assert labels_in(
        model.predict({"image": [[encoded(pixels(red))] for red in range(9)]})
    ) == list("012345678")
    for bad, message in [
        (tmp_path / "none.png", "cannot read"),
        (np.zeros((6, 8, 3)), "uint8"),
        (7, "not a path"),
    ]:
        with pytest.raises(InvalidInputError, match=f"image 1: .*{message}"):
            model.predict([path, bad])


@pytest.mark.parametrize("layout", ["hwc", "chw"])
def test_a_model_that_takes_arrays_gets_files_decoded_upright(side, layout):
    exif = Image.Exif()
    exif[0x0112] = 6
    images = [encoded(pixels(1), exif=exif), pixels(2, (5, 9)), Image.fromarray(pixels(3))]
    found = parse_document(side[layout].predict(images))
    assert [(r["pixels"][0, 0, 0], *r["geometry"][:2]) for r in found] == [
        (1, 8, 6),
        (2, 5, 9),
        (3, 6, 8),
    ]


def test_outputs_bind_in_the_configs_order(side):
    inputs = {"in_output10": [[[1, 2, 3, 4]]], "in_output2": [["STOP"]], "in_output1": [[0.5]]}
    (found,) = parse_document(side["unsorted"].predict(inputs, task="ocr"))
    assert (found.xyxy.tolist(), found.texts.tolist(), found.scores.tolist()) == (
        [[1, 2, 4, 6]],
        ["STOP"],
        [0.5],
    )
    assert list(parse_document(side["unsorted"].predict(inputs))[0].arrays) == list(TENSOR_FORM)
    with pytest.raises(ResultError, match="not the tensor form of TASK_DETECTION"):
        side["unsorted"].predict(inputs, task="detection")
    with pytest.raises(InvalidInputError, match="answers TASK_DETECTION, not TASK_OCR"):
        side["ensemble"].predict(pixels(1), task="ocr")


@pytest.mark.parametrize("model", ["classifier", "wrapped"])
def test_a_classifier_with_no_post_processing_model(side, model):
    scores = np.float32([[0.2, 0.7, 0.1], [0.6, 0.1, 0.3]])
    first, second = parse_document(
        side[model].predict(scores, task="classification", parameters={"top_k": 2})
    )
    assert (first.labels.tolist(), second.labels.tolist()) == (["猫", "a: b"], ["a: b", "2"])
    np.testing.assert_allclose(first.scores, [0.7, 0.2])


def test_a_task_in_the_url(real):
    with TritonRemoteModel(real.url("versions/classification")) as model:
        entry = model.predict(np.float32([1, 3]))["task_outputs"][0]
    assert entry == {"classification": {"category": "1", "score": 6}}


@pytest.mark.server
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_model_that_goes_away_is_unavailable_not_the_callers_fault(tmp_path, protocol):
    echo(tmp_path / "echo", {"y": FLOATS})
    flags = ["--model-control-mode=explicit", "--load-model=echo"]
    with (
        Server(tmp_path, arguments=flags) as server,
        TritonRemoteModel(server.address(protocol), "echo", protocol, retries=0) as model,
    ):
        model.triton_client.unload_model("echo")
        with pytest.raises(InferenceError, match="unknown model") as caught:
            model([[1.0]])
    assert caught.value.code == "UNAVAILABLE"


@pytest.mark.server
def test_tls(tmp_path):
    certificate, key = write_certificate(tmp_path)
    echo(tmp_path / "models" / "echo", {"y": FLOATS})
    flags = ["--grpc-use-ssl=true", f"--grpc-server-cert={certificate}", f"--grpc-server-key={key}"]
    with (
        Server(tmp_path / "models", arguments=flags) as server,
        tls_proxy(server.ports["http"], certificate, key) as https_port,
    ):
        for scheme, port in (("grpcs", server.ports["grpc"]), ("https", https_port)):
            url = f"{scheme}://localhost:{port}/echo"
            with TritonRemoteModel(url, root_certificates=certificate) as model:
                assert model([[3.0]])[0].item() == 3
            with pytest.raises(InferenceError, match=r"(?i)certificate"):
                TritonRemoteModel(url, retries=0)
            with pytest.raises(InferenceError, match=r"(?i)mismatch|match|verif"):
                TritonRemoteModel(
                    url.replace("localhost", "127.0.0.1"), root_certificates=certificate, retries=0
                )
