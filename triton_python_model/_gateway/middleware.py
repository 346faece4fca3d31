"""What surrounds every route: the token, the limits on size, number and time, and error responses.

An error response never includes a traceback or a path.
"""

import asyncio
import hmac
import re
import threading
import time
from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from triton_python_model._gateway.catalogue import NoSuchModelError, log
from triton_python_model.errors import InferenceError, InvalidInputError, TritonModelError, describe

T = TypeVar("T")

MAX_FILES = 100
KNOWN_ERRORS = (HTTPException, TritonModelError, asyncio.TimeoutError, ClientDisconnect)
_TOO_LATE = 504, "there was no answer within the gateway's time limit"
_FAILED = 500, "the model or the gateway failed. The gateway's log has the cause."
_BY_CODE = {
    "UNAVAILABLE": (503, "Triton or the model is unavailable. Try again shortly."),
    "DEADLINE_EXCEEDED": _TOO_LATE,
    "413": (413, "the file is too large for a proxy in front of Triton"),
}
# What the client, ensembles and pipelines put before an error's message.
_PREFIXES = re.compile(r"(model '.*?' (at \S+|failed): |in ensemble '.*?', |(image|view) \d+: )*")


class Upload(NamedTuple):
    name: str  # For messages.
    data: bytes


class Admission:
    def __init__(self, token: str, in_flight: int, seconds: float, max_body_bytes: int) -> None:
        self._token, self.seconds, self._max_body_bytes = token, seconds, max_body_bytes
        self._places = threading.Semaphore(in_flight)
        self._threads = ThreadPoolExecutor(in_flight)

    def require_token(self, request: Request) -> None:
        scheme, _, sent = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(sent.strip().encode("latin-1"), self._token.encode())
        if self._token and not (is_right and scheme.lower() == "bearer"):
            message = "send the gateway's token in the header 'Authorization: Bearer TOKEN'"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    async def run_on_files(self, request: Request, work: Callable[[Iterator[Upload]], T]) -> T:
        """Read the request's files, and work on them in a thread."""
        self.require_token(request)
        self._refuse_size(int(request.headers.get("content-length", 0)))
        if not self._places.acquire(blocking=False):
            raise HTTPException(503, "too many requests are in flight", {"Retry-After": "1"})
        deadline = time.monotonic() + self.seconds
        try:
            uploads = await asyncio.wait_for(self._read(request), self.seconds)
        except BaseException:
            self._places.release()
            raise
        job = self._threads.submit(work, _until(deadline, uploads))
        # A caller that has been told it is too late keeps its place until its thread is free.
        job.add_done_callback(lambda _: self._places.release())
        return await asyncio.wait_for(asyncio.wrap_future(job), deadline - time.monotonic())

    async def _read(self, request: Request) -> list[Upload]:
        body = self._body(request)
        kind = request.headers.get("content-type", "").lower()
        if kind.startswith("application/json"):
            advice = "Send the file itself, or a form with 'file'."
            raise HTTPException(400, f"the body is JSON. {advice}")
        if not kind.startswith("multipart/"):
            return [Upload("the body", b"".join([chunk async for chunk in body]))]
        try:
            form = await MultiPartParser(request.headers, body, max_files=MAX_FILES).parse()
        except MultiPartException as error:
            status = 413 if error.message.startswith("Too many") else 400
            raise HTTPException(status, f"the form: {error.message}") from None
        try:
            return [await _upload(*part) for part in form.multi_items() or [("file", "")]]
        finally:
            await form.close()

    async def _body(self, request: Request) -> AsyncGenerator[bytes, None]:
        size = 0
        async for chunk in request.stream():
            self._refuse_size(size := size + len(chunk))  # One sent in chunks tells no length.
            yield chunk

    def _refuse_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            limit = f"{self._max_body_bytes / 1e6:,.4g} MB"
            raise HTTPException(413, f"the upload is larger than the gateway's limit of {limit}")


async def _upload(field: str, part: UploadFile | str) -> Upload:
    if field != "file":
        advice = "Send images as 'file', and parameters in the query."
        raise HTTPException(400, f"the form has the field {describe(field)}. {advice}")
    if isinstance(part, str):
        raise HTTPException(400, "the form has no file as 'file'. With curl: -F file=@photo.jpg")
    return Upload(part.filename or "the form's file", await part.read())


def _until(deadline: float, uploads: list[Upload]) -> Iterator[Upload]:
    for upload in uploads:
        if time.monotonic() > deadline:
            raise asyncio.TimeoutError
        yield upload


async def error_response(request: Request, error: Exception) -> JSONResponse:
    status, message = _status_and_message(error)
    if status >= 500 and isinstance(error, TritonModelError):
        request_id = getattr(request.state, "id", None)  # Triton's log has it too.
        log.error("%s%s", f"request {request_id!r}: " if request_id else "", error)
        message += f" The request's id is {request_id}." if request_id else ""
    return JSONResponse({"error": message}, status, getattr(error, "headers", None))


def _status_and_message(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, InvalidInputError | ClientDisconnect):
        return 400, str(error)
    if isinstance(error, NoSuchModelError):
        return 404, str(error)
    if isinstance(error, InferenceError):
        return _BY_CODE.get(error.code, _FAILED)
    return _TOO_LATE if isinstance(error, asyncio.TimeoutError) else _FAILED


@contextmanager
def naming_file(file: str, parameters: Collection[str] = ()) -> Iterator[None]:
    """Put the file's name before a refusal's message, unless that is about a parameter."""
    try:
        yield
    except (InferenceError, InvalidInputError) as error:
        if getattr(error, "code", "INVALID_ARG") != "INVALID_ARG":
            raise
        message = _PREFIXES.sub("", str(error), count=1)
        of_a_value = message.lower().startswith(("parameter", *(f"{p}:" for p in parameters)))
        raise InvalidInputError(message if of_a_value else f"{file}: {message}") from None
