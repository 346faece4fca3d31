"""A server that keeps its configs and its index to itself."""

import pytest

from tests.support.echo import labels_in, pixels, write_pipeline
from tests.support.gateways import curl, gateway_to
from tests.support.models import encoded

SERVER_OPTIONS = {
    "arguments": [
        "--http-restricted-api=model-config,model-repository:admin=yes",
        "--grpc-restricted-protocol=model-config,model-repository:admin=yes",
    ]
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return write_pipeline(tmp_path_factory.mktemp("restricted"))


def test_the_client_goes_by_the_metadata(real):
    model = real["ensemble"]
    assert model._config.max_batch_size == 0
    assert labels_in(model.predict([pixels(red) for red in range(6)])) == list("012345")


def test_the_gateway_calls_without_the_key_and_lists_with_it(real):
    triton = real.url("")
    key = "admin:yes" if real.name == "http" else "triton-grpc-protocol-admin:yes"
    with gateway_to(triton) as without, gateway_to(triton, "-H", key) as with_key:
        call = [f"{without}/models/ensemble?x_prefix=a", "--data-binary", "@-"]
        assert labels_in(curl(*call, input=encoded(pixels(7))).json) == ["a7"]
        assert curl(f"{without}/models/nothing", "-d", "x").status == 404
        assert [model["name"] for model in curl(f"{with_key}/models").json] == ["ensemble"]
