"""The routes, and the JSON and pictures that they answer with."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from triton_python_model._gateway import images, middleware
from triton_python_model._gateway.catalogue import Catalogue
from triton_python_model._gateway.middleware import KNOWN_ERRORS, Admission, Upload, naming_file
from triton_python_model._gateway.openapi import openapi_document
from triton_python_model.client.channel import Call
from triton_python_model.formats.base import Json, dumps

_PAGE = Path(__file__).with_name("page")
_PAGE_POLICY = "default-src 'self'; img-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'"
_VERSION_HEADER = "Model-Version"


def make_app(catalogue: Catalogue, admission: Admission, origins: Sequence[str]) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    for kind in (*KNOWN_ERRORS, Exception):
        app.add_exception_handler(kind, middleware.error_response)
    latest: dict[bool, asyncio.Future[tuple[dict[str, Json], bool]]] = {}

    async def survey(*, each_instance: bool = False) -> tuple[dict[str, Json], bool]:
        """Concurrent callers share one survey, so that probes cannot pile up work for Triton."""
        if each_instance not in latest or latest[each_instance].done():
            asking = asyncio.to_thread(catalogue.survey, each_instance=each_instance)
            latest[each_instance] = asyncio.ensure_future(asking)
        return await asyncio.wait_for(asyncio.shield(latest[each_instance]), admission.seconds)

    @app.post("/models/{name}")
    async def call(name: str, request: Request) -> Response:
        return await admission.run_on_files(request, partial(_answer, catalogue, name, request))

    @app.get("/models")
    async def models(request: Request) -> Response:
        admission.require_token(request)
        listed, _ = await survey()
        keys = ("task", "labels", "parameters")
        return _json([{"name": n} | {key: told[key] for key in keys} for n, told in listed.items()])

    @app.get("/live")
    async def live() -> Response:
        return _json({"live": True})

    @app.get("/ready")
    async def ready() -> Response:
        with suppress(*KNOWN_ERRORS):
            listed, all_answer = await survey(each_instance=True)
            if listed and all_answer:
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
    allowed = ("GET", "POST"), ("Authorization", "Content-Type")
    return CORSMiddleware(app, origins, *allowed, expose_headers=[_VERSION_HEADER])


def _answer(
    catalogue: Catalogue, name: str, request: Request, files: list[Upload], call: Call
) -> Response:
    """Each file is a request of its own, as with `run`: those of different shapes cannot batch."""
    model, parameters = catalogue.model(name), dict(request.query_params)
    model.check(request.query_params.multi_items())
    request.state.id = secrets.token_hex(6)
    wants_picture = request.headers.get("accept", "").lower().startswith("image/png")
    if wants_picture and len(files) > 1:
        raise HTTPException(400, "a picture shows one file. Send one, or ask for JSON.")
    entries: list[Json] = []
    version = None
    while len(entries) < len(files):
        if call.is_cancelled:
            raise ClientDisconnect
        with naming_file((file := files[len(entries)]).name, parameters), catalogue.noting_deaths():
            document = model.predict(file.read, parameters, request.state.id, call)
        # After an update between two files, the new version answers for the earlier ones too.
        entries = [*entries, document["task_outputs"][0]] if version in (None, call.version) else []
        version = call.version
    if wants_picture:
        with naming_file(file.name):
            picture = images.drawn(file, document, call)
        return Response(picture, media_type="image/png", headers={_VERSION_HEADER: call.version})
    about = {"image_sizes": list(map(images.size_of, files)), "model_version": version}
    return _json(document | {"task_outputs": entries} | about)


def _preview(files: list[Upload], call: Call) -> Response:
    with naming_file(files[0].name):
        return Response(images.preview(files[0], call), media_type="image/jpeg")


def _json(value: object) -> Response:
    return Response(dumps(value), media_type="application/json")
