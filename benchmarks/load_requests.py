"""Numbered requests, some of them bad, each with an answer that only it should get."""

from __future__ import annotations

import random
from functools import cache
from pathlib import Path

from tests.support import echo
from tests.support.models import IMAGE, JSON, encoded, ensemble
from tests.support.pipelines import write_preset, write_seeing
from triton_python_model.client import TritonRemoteModel
from triton_python_model.errors import InferenceError
from triton_python_model.formats import parse_document

BAD_SHARE, PAIR_SHARE = 0.05, 0.2
SCHEDULING = "dynamic_batching { max_queue_delay_microseconds: 500 }\ninstance_group { count: 2 }"


def write_repository(root: Path, device: str | None) -> Path:
    """`cascade` asks `measure` for the size and the red of each object that `ensemble` finds."""
    write = {None: echo.write_pipeline, "cpu": echo.write_one_model, "gpu": echo.write_front_model}
    write[device](root, SCHEDULING)
    if not device:
        _add_a_network(root)
    write_seeing(root, "measure", "Embedding")
    write_preset(root, "cascade", "Cascade", first="ensemble", second="measure")
    return root


def _add_a_network(root: Path) -> None:
    echo.write_infer(root)
    geometry = {"geometry": "geometry"}
    steps = [
        ("pre", {"image": "image"}, {"pixels": "x"} | geometry),
        ("infer", {"x": "x"}, {"pixels": "pixels"}),
        ("post", {"pixels": "pixels"} | geometry, {"task_output": "task_output"}),
    ]
    (root / "ensemble/config.pbtxt").write_text(ensemble(IMAGE, JSON, *steps, batch=4))


@cache
def image(red: int) -> tuple[tuple[int, int], bytes]:
    """Its size and its file. Encoding one for each request would take time from the server."""
    rng = random.Random(red)
    size = rng.randint(8, 64), rng.randint(8, 64)
    return size, encoded(echo.pixels(red, size))


def check_request(model: TritonRemoteModel, number: int) -> bool:
    """Send it and check its answer. True if the request was a bad one."""
    rng = random.Random(number)
    reds = [rng.randrange(256) for _ in range(2 if rng.random() < PAIR_SHARE else 1)]
    files, parameters = [image(red)[1] for red in reds], {"x_prefix": f"{number}:"}
    expected_error = spoil(files, parameters, rng) if rng.random() < BAD_SHARE else None
    try:
        document = model.predict(files, parameters=parameters)
    except InferenceError as error:
        if not expected_error or error.code != "INVALID_ARG":
            raise
        assert expected_error in str(error), (number, error)
        return True
    assert not expected_error, number
    for entry, red in zip(document["task_outputs"], reds, strict=True):
        (found,), (height, width) = entry["detection"]["objects"], image(red)[0]
        box = found["bounding_box"]
        assert found["category"] == f"{number}:{red}", (number, document)
        assert (box["height"], box["width"]) == (height, width), (number, document)
    if model.endpoint == "cascade":
        measured = [r.attributes["measure"][0].vector.tolist() for r in parse_document(document)]
        assert measured == [[0, *image(red)[0], red] for red in reds], (number, document)
    return False


def spoil(files: list[bytes], parameters: dict[str, str], rng: random.Random) -> str:
    """Give the request one of four faults. Gives what its error must say."""
    faults = {
        "the file is empty": b"",
        "the PNG file is truncated": files[-1][:45],
        "the file is not a known kind": b"not an image",
    }
    if message := rng.choice([*faults, None]):
        files[-1] = faults[message]
        return f"image {len(files) - 1}: {message}"
    parameters["include_class_id"] = parameters["x_prefix"]  # The error repeats its number.
    return f"got {parameters['x_prefix']!r}"
