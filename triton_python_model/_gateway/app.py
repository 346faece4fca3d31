"""The routes, and the JSON and pictures that they answer with."""

import asyncio
import io
import re
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from triton_python_model._gateway import middleware
from triton_python_model._gateway.catalogue import Catalogue
from triton_python_model._gateway.middleware import KNOWN_ERRORS, Admission, Upload, naming_file
from triton_python_model._gateway.openapi import openapi_document
from triton_python_model.draw import draw
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import parse_document
from triton_python_model.formats.base import Json, dumps
from triton_python_model.geometry import MAX_IMAGE_PIXELS
from triton_python_model.ops.images import ImageFile

_PAGE = Path(__file__).with_name("page")
_PAGE_POLICY = "default-src 'self'; img-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'"
_LONGEST_PREVIEW = 8192  # Phones cannot hold more.
_MAY_BE_TURNED = re.compile(rb"eXIf|profile type exif|tiff:Orientation")
_one_at_a_time = threading.Lock()  # The largest image takes a gigabyte.


def make_app(catalogue: Catalogue, admission: Admission, origins: Sequence[str]) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    for kind in (*KNOWN_ERRORS, Exception):
        app.add_exception_handler(kind, middleware.error_response)
    latest: asyncio.Future[tuple[dict[str, Json], list[str]]] | None = None

    async def survey() -> tuple[dict[str, Json], list[str]]:
        """Concurrent callers share one survey, so that probes cannot pile up work for Triton."""
        nonlocal latest
        if latest is None or latest.done():
            latest = asyncio.ensure_future(asyncio.to_thread(catalogue.survey))
        return await asyncio.wait_for(asyncio.shield(latest), admission.seconds)

    @app.post("/models/{name}")
    async def call(name: str, request: Request) -> Response:
        return await admission.run_on_files(request, partial(_answer, catalogue, name, request))

    @app.get("/models")
    async def models(request: Request) -> Response:
        admission.require_token(request)
        listed, _ = await survey()
        keys = ("task", "labels", "parameters")
        return _json([{"name": n} | {key: told[key] for key in keys} for n, told in listed.items()])

    @app.get("/ready")
    async def ready() -> Response:
        with suppress(*KNOWN_ERRORS):
            listed, dead = await survey()
            if listed and not dead:
                return _json({"ready": True})
        raise HTTPException(503, "Triton has no model that takes an image, or one does not answer")

    @app.get("/openapi.json")
    async def openapi() -> Response:
        listed: dict[str, Json] = {}
        with suppress(*KNOWN_ERRORS):  # The tasks that are installed here need no server.
            listed, _ = await survey()
        return _json(openapi_document(listed.values()))

    @app.get("/")
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.post("/page/preview")
    async def preview(request: Request) -> Response:
        return await admission.run_on_files(request, _preview)

    app.mount("/page", StaticFiles(directory=_PAGE))
    if not origins:
        return app
    # Round the whole app, so that a page can read a 500 too.
    return CORSMiddleware(app, origins, ("GET", "POST"), ("Authorization", "Content-Type"))


def _answer(catalogue: Catalogue, name: str, request: Request, files: Iterator[Upload]) -> Response:
    """Each file is a request of its own, as with `run`: those of different shapes cannot batch."""
    model, parameters = catalogue.model(name), dict(request.query_params)
    model.check(request.query_params.multi_items())
    request.state.id = secrets.token_hex(6)
    predict = partial(model.predict, parameters=parameters, request_id=request.state.id)
    wants_picture = request.headers.get("accept", "").lower().startswith("image/png")
    if wants_picture:
        first, *others = files
        if others:
            raise HTTPException(400, "a picture shows one file. Send one, or ask for JSON.")
        with naming_file(first.name, parameters):
            return _drawn(first.data, predict(first.data))
    entries, sizes = [], []
    for file in files:
        with naming_file(file.name, parameters):
            document = predict(file.data)
        entries += document["task_outputs"]
        sizes.append(_size_of(file.data))
    return _json(document | {"task_outputs": entries, "image_sizes": sizes})


def _json(value: object) -> Response:
    return Response(dumps(value), media_type="application/json")


def _size_of(data: bytes) -> Json | None:
    """The upright image's size. None for a file that only the model's own decoder can read."""
    try:
        file = _opened(data)
        height, width = file.size
        # Only a JPEG's header always tells which way is up.
        if file.format != "JPEG" and _MAY_BE_TURNED.search(file._data):
            with _one_at_a_time:
                width, height = file.decode().size
    except InvalidInputError:
        return None
    return {"width": width, "height": height}


def _drawn(data: bytes, document: Json) -> Response:
    """The image with its result drawn on it, as a PNG."""
    with _one_at_a_time:
        picture = draw(_opened(data).decode(), parse_document(document)[0])
        picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return Response(file.getvalue(), media_type="image/png")


def _preview(files: Iterator[Upload]) -> Response:
    """An upright JPEG. Browsers differ in the formats and the EXIF that they read."""
    name, data = next(files)
    with naming_file(name), _one_at_a_time:
        picture = _opened(data).decode()
        picture.thumbnail((_LONGEST_PREVIEW, _LONGEST_PREVIEW))
        picture.save(file := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return Response(file.getvalue(), media_type="image/jpeg")


def _opened(data: bytes) -> ImageFile:
    return ImageFile(data, len(data), MAX_IMAGE_PIXELS, background="auto", bit_depth="auto")
