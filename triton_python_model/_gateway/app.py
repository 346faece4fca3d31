"""The routes, and the JSON and pictures that they answer with."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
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
    latest: dict[bool, asyncio.Future[tuple[dict[str, Json], bool]]] = {}

    async def survey(*, each_instance: bool = False) -> tuple[dict[str, Json], bool]:
        """Concurrent callers share one survey, so that probes cannot pile up work for Triton."""
        if each_instance not in latest or latest[each_instance].done():
            asking = asyncio.to_thread(catalogue.survey, each_instance=each_instance)
            latest[each_instance] = asyncio.ensure_future(asking)
        return await asyncio.wait_for(asyncio.shield(latest[each_instance]), admission.seconds)

    async def call(request: Request) -> Response:
        return await admission.run_on_files(request, partial(_answer, catalogue, request))

    async def models(request: Request) -> Response:
        admission.require_token(request)
        listed, _ = await survey()
        keys = ("task", "labels", "parameters")
        return _json([{"name": n} | {key: told[key] for key in keys} for n, told in listed.items()])

    async def live(_: Request) -> Response:
        return _json({"live": True})

    async def ready(request: Request) -> Response:
        with suppress(*KNOWN_ERRORS):
            listed, all_answer = await survey(each_instance=True)
            if listed and all_answer:
                return _json({"ready": True})
        raise HTTPException(503, "Triton has no model that takes an image, or one does not answer")

    async def openapi(request: Request) -> Response:
        listed: dict[str, Json] = {}
        with suppress(*KNOWN_ERRORS):  # The tasks that are installed here need no server.
            listed, _ = await survey()
        return _json(openapi_document(listed.values()))

    async def page(_: Request) -> Response:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})

    async def preview(request: Request) -> Response:
        return await admission.run_on_files(request, _preview)

    routes = [
        Route("/models/{name}", call, methods=["POST"]),
        Route("/models", models),
        Route("/live", live),
        Route("/ready", ready),
        Route("/openapi.json", openapi),
        Route("/", page),
        Route("/page/preview", preview, methods=["POST"]),
        Mount("/page", StaticFiles(directory=_PAGE)),
    ]
    handlers = dict.fromkeys([*KNOWN_ERRORS, Exception], middleware.error_response)
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.router.redirect_slashes = False
    if not origins:
        return app
    # Round the whole app, so that a page can read a 500 too.
    allowed = ("GET", "POST"), ("Authorization", "Content-Type")
    return CORSMiddleware(app, origins, *allowed, expose_headers=[_VERSION_HEADER])


def _answer(catalogue: Catalogue, request: Request, files: list[Upload], call: Call) -> Response:
    """Each file is a request of its own, as with `run`: those of different shapes cannot batch."""
    model, parameters = catalogue.model(request.path_params["name"]), dict(request.query_params)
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
