import gc

import pytest
from hypothesis import HealthCheck, settings

from tests.support.data import DATA
from tests.support.sides import Sides
from triton_python_model._local.server.wheel import why_unsupported

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

REAL = [pytest.param(name, marks=pytest.mark.server) for name in ("http", "grpc")]


@pytest.hookimpl(tryfirst=True)  # Before `-m` is applied.
def pytest_collection_modifyitems(config, items):
    """`few` names the rows of a table that each commit runs. The others are marked `breadth`."""
    wanted, found = set(), set()
    for item in items:
        if few := item.get_closest_marker("few"):
            wanted |= {(item.originalname, row) for row in few.args}
            found.add((item.originalname, item.callspec.id))
            if item.callspec.id not in few.args:
                item.add_marker(pytest.mark.breadth)
    if wanted - found and not any("::" in path for path in config.args):
        raise pytest.UsageError(f"`few` names rows that do not exist: {sorted(wanted - found)}")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks every test and every module again.


def pytest_runtest_setup(item):
    if item.get_closest_marker("server") and (reason := why_unsupported()):
        pytest.skip(reason)
    if item.get_closest_marker("data") and not DATA.is_dir():
        pytest.skip(f"the real test data is not at {DATA}; set TRITON_MODEL_TEST_DATA")


@pytest.fixture(scope="module")
def sides(request, repository):
    """The module's `repository`, in process and, once a test asks for it, on a real server."""
    with Sides(repository, **getattr(request.module, "SERVER_OPTIONS", {})) as both:
        yield both


@pytest.fixture(params=["fake", *REAL])
def side(request, sides):
    """Runs a test in process, over HTTP and over gRPC."""
    return sides.named(request.param)


@pytest.fixture(params=REAL)
def real(request, sides):
    """Runs a test over HTTP and over gRPC."""
    return sides.named(request.param)
