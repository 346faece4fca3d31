"""URLs, and servers that are not what the URL promised."""

import socket
import threading

import pytest

from tests.support.echo import POST, labels_in, pixels, write_pipeline
from tests.support.models import encoded
from tests.support.proxies import http_proxy
from triton_python_model.client import TritonRemoteModel
from triton_python_model.client.address import parse_address
from triton_python_model.errors import InferenceError, InvalidInputError
from triton_python_model.formats import Embedding
from triton_python_model.formats.base import TASKS

PAGE = b"<html>\n<head><title>Sign in</title></head>\n<body>\n" + b"<p>Welcome</p>\n" * 500


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Version 2 of `post` is the latest."""
    root = write_pipeline(tmp_path_factory.mktemp("urls"), "version_policy { all {} }")
    (root / "post" / "2").mkdir()
    (root / "post" / "2" / "model.py").write_text(POST.replace("[label]", "[label + ' of 2']"))
    return root


@pytest.fixture
def upstream(sides):
    return sides.server.address("http")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/v2/models/m", ("", "m", "", None)),
        ("/v2/models/m/infer", ("", "m", "", None)),
        ("/v2/models/m/versions/2", ("", "m", "2", None)),
        ("/v2/models/m/versions/2/infer/", ("", "m", "2", None)),
        ("/team/triton/v2/models/m", ("/team/triton", "m", "", None)),
        ("/api/v2/v2/models/m/config", ("/api/v2", "m", "", None)),
        ("/a b/é/v2/models/m%2B/ocr", ("/a%20b/%C3%A9", "m+", "", "ocr")),
        ("/v2/models/infer/infer", ("", "infer", "", None)),
        ("/m/versions/2", ("", "m", "2", None)),
        ("/m/semantic", ("", "m", "", None)),
        ("/m/depth", ("", "m", "", None)),
        ("/m/detection", ("", "m", "", "detection")),
        ("/v2", ("", "v2", "", None)),
        ("/infer", ("", "infer", "", None)),
    ],
)
def test_urls(path, expected):
    found = parse_address(f"https://localhost{path}")
    assert (found.prefix, found.model, found.version, found.task) == expected


def test_an_ending_that_is_a_users_own_task(monkeypatch):
    monkeypatch.setitem(TASKS, "pose", Embedding)
    assert parse_address("localhost/m/pose").task == "pose"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://localhost/v2/models", "does not name a model"),
        ("http://localhost/team/triton/m", "does not name a model"),
        ("http://localhost/v2/models/m/versions/latest", "does not name a model"),
        ("http://localhost/m?version=2", "does not name a model"),
        ("http://localhost:73536/m", "does not name a model"),
        ("http://localhost/m/versions/2", "a version other than"),
        ("grpc://localhost/team/v2/models/m", "gRPC cannot go through the path /team"),
    ],
)
def test_urls_that_are_refused(url, message):
    with pytest.raises(InvalidInputError, match=message):
        parse_address(url, version="1")


def test_tritons_own_urls_reach_the_model_and_its_version(real):
    between = real["pre"].infer({"image": [[encoded(pixels(7))]]})
    for path, label in [
        ("v2/models/post", "7 of 2"),
        ("v2/models/post/infer", "7 of 2"),
        ("v2/models/post/versions/1/infer", "7"),
        ("post/versions/1", "7"),
        ("post/semantic", "7 of 2"),
    ]:
        with TritonRemoteModel(real.url(path)) as model:
            assert (model.endpoint, labels_in(model.predict(between))) == ("post", [label])


@pytest.mark.server
def test_a_prefix_is_kept(upstream):
    with (
        http_proxy(upstream, "/team/triton") as proxy,
        TritonRemoteModel(f"http://{proxy}/team/triton/v2/models/ensemble") as model,
    ):
        assert labels_in(model.predict(pixels(3))) == ["3 of 2"]
        assert model.url == f"{proxy}/team/triton"
        assert model.triton_client.is_model_ready("ensemble")


@pytest.mark.server
@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    ("status", "body"),
    [(200, PAGE), (200, b""), (200, b'{"ok": true}'), (200, b"[]"), (200, b"\xff"), (502, PAGE)],
    ids=range(6),
)
def test_an_answer_that_is_not_tritons(upstream, method, status, body):
    with (
        http_proxy(upstream, intercept=lambda r: r.command == method and (status, body)) as proxy,
        pytest.raises(InferenceError, match=f"the answer is not Triton's: HTTP {status}") as caught,
        TritonRemoteModel(f"http://{proxy}/ensemble", retries=0) as model,
    ):
        model.predict(pixels(1))
    assert "\n" not in str(caught.value)
    assert len(str(caught.value)) < 300


@pytest.mark.server
def test_a_proxy_that_refuses_a_large_body_without_reading_it(upstream):
    def limit(request):
        return int(request.headers.get("Content-Length", 0)) > 10_000 and (413, PAGE)

    with (
        http_proxy(upstream, intercept=limit) as proxy,
        TritonRemoteModel(f"http://{proxy}/ensemble", retries=0) as model,
    ):
        for size in (20_000, 30_000_000):
            with pytest.raises(InferenceError, match=r"HTTP 413.*too large for a proxy"):
                model.predict(bytes(size))
            assert labels_in(model.predict(pixels(1))) == ["1 of 2"]


@pytest.mark.server
def test_a_connection_that_was_closed_while_idle_costs_no_try(upstream):
    def hang_up_afterwards(request):
        send = request.answer
        request.answer = lambda *reply: (
            send(*reply),
            request.connection.shutdown(socket.SHUT_RDWR),
            done.set(),
        )

    done = threading.Event()
    with (
        http_proxy(upstream, intercept=hang_up_afterwards) as proxy,
        TritonRemoteModel(f"http://{proxy}/ensemble", retries=0) as model,
    ):
        done.wait()
        assert labels_in(model.predict(pixels(1))) == ["1 of 2"]


@pytest.mark.server
def test_the_other_protocols_port(sides):
    for scheme, port, message in [
        ("http", "grpc", "not HTTP. Is this a gRPC port"),
        ("grpc", "http", "not Triton's gRPC port"),
    ]:
        with pytest.raises(InferenceError, match=message):
            TritonRemoteModel(sides.server.address(port), "ensemble", scheme, retries=0)
