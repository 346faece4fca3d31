"""What the package asks pip for."""

from importlib.metadata import requires

from packaging.requirements import Requirement


def required(extra):
    """The versions of each package that comes with this extra, bar those of other extras."""
    listed = map(Requirement, requires("triton-python-model"))
    return {
        r.name: r.specifier for r in listed if not r.marker or r.marker.evaluate({"extra": extra})
    }


def test_only_text_readers_get_the_lgpl_package():
    assert [extra for extra in ("", "cpu", "ocr", "web") if "python-bidi" in required(extra)] == [
        "ocr"
    ]


def test_the_gateway_gets_no_starlette_with_a_known_fault():
    assert list(required("web")["starlette"].filter(["0.49.0", "1.6.0", "1.7.0"])) == ["1.7.0"]
