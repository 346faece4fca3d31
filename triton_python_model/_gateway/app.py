"""The routes."""

import asyncio
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from triton_python_model._gateway import pictures
from triton_python_model._gateway.catalogue import Catalogue
from triton_python_model._gateway.failures import EXPECTED, error_response, naming
from triton_python_model._gateway.middleware import Admission, Upload
from triton_python_model._gateway.openapi import openapi_document
from triton_python_model.formats.base import Json, dumps

_PAGE = Path(__file__).with_name("page")
_ONLY_ITSELF = "default-src 'self'; img-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'"


def make_app(catalogue: Catalogue, admission: Admission, origins: Sequence[str]) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    for kind in (*EXPECTED, Exception):
        app.add_exception_handler(kind, error_response)
    latest: asyncio.Future[tuple[dict[str, Json], list[str]]] | None = None

    async def survey() -> tuple[dict[str, Json], list[str]]:
        """Those who ask at once share one, so that probes cannot pile up work for Triton."""
        nonlocal latest
        if latest is None or latest.done():
            latest = asyncio.ensure_future(asyncio.to_thread(catalogue.survey))
        return await asyncio.wait_for(asyncio.shield(latest), admission.seconds)

    @app.post("/models/{name}")
    async def call(name: str, request: Request) -> Response:
        return await admission.let_in(request, partial(_answer, catalogue, name, request))

    @app.get("/models")
    async def models(request: Request) -> Response:
        admission.require_token(request)
        listed, _ = await survey()
        keys = ("task", "labels", "parameters")
        return _json([{"name": n} | {key: told[key] for key in keys} for n, told in listed.items()])

    @app.get("/ready")
    async def ready() -> Response:
        with suppress(*EXPECTED):
            listed, dead = await survey()
            if listed and not dead:
                return _json({"ready": True})
        raise HTTPException(503, "Triton has no model that takes an image, or one does not answer")

    @app.get("/openapi.json")
    async def openapi() -> Response:
        listed: dict[str, Json] = {}
        with suppress(*EXPECTED):  # The tasks that are installed here need no server.
            listed, _ = await survey()
        return _json(openapi_document(listed.values()))

    @app.get("/")
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _ONLY_ITSELF})

    @app.post("/page/preview")
    async def preview(request: Request) -> Response:
        return await admission.let_in(request, _preview)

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
        with naming(first.name, parameters):
            picture = pictures.drawn(first.data, predict(first.data))
        return Response(picture, media_type="image/png")
    entries, sizes = [], []
    for file in files:
        with naming(file.name, parameters):
            document = predict(file.data)
        entries += document["task_outputs"]
        sizes.append(pictures.size_of(file.data))
    return _json(document | {"task_outputs": entries, "image_sizes": sizes})


def _preview(files: Iterator[Upload]) -> Response:
    file = next(files)
    with naming(file.name):
        return Response(pictures.preview(file.data), media_type="image/jpeg")


def _json(value: object) -> Response:
    return Response(dumps(value), media_type="application/json")
