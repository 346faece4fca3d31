"""What surrounds every route: the token, the limits on size, number and time, and error responses.

An error response never includes a traceback or a path.
"""

import asyncio
import hmac
import re
import time
from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple, TypeVar

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from triton_python_model._gateway.catalogue import NoSuchModelError, log
from triton_python_model._text import printable_error
from triton_python_model.backend.job import drop_locals
from triton_python_model.client.channel import Call
from triton_python_model.errors import InferenceError, InvalidInputError, TritonModelError, describe

T = TypeVar("T")

MAX_FILES = 100
_LARGEST_IN_MEMORY = 2**20  # As for the parts of a form.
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
    """A large one lies in a temporary file, and is in memory only while it is needed."""

    name: str  # For messages.
    file: IO[bytes]

    def read(self) -> bytes:
        self.file.seek(0)
        return self.file.read()


Work = Callable[[list[Upload], Call], T]


class Admission:
    """A request takes one of the `in_flight` places only once its whole upload has arrived."""

    def __init__(self, token: str, in_flight: int, seconds: float, max_body_bytes: int) -> None:
        self._token, self.seconds, self._max_body_bytes = token, seconds, max_body_bytes
        self._threads = ThreadPoolExecutor(in_flight)
        # Only the event loop changes these two.
        self._free_places, self._free_bytes = in_flight, (in_flight + 1) * max_body_bytes

    def require_token(self, request: Request) -> None:
        scheme, _, sent = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(sent.strip().encode("latin-1"), self._token.encode())
        if self._token and not (is_right and scheme.lower() == "bearer"):
            message = "send the gateway's token in the header 'Authorization: Bearer TOKEN'"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    async def run_on_files(self, request: Request, work: Work[T]) -> T:
        """Read the request's files, and work on them in a thread.

        The work's `Call` is cancelled if the caller hangs up, or the time runs out.
        """
        self.require_token(request)
        self._refuse_size(int(request.headers.get("content-length", 0)))
        _refuse_unless(self._free_places > 0)
        deadline, call = time.monotonic() + self.seconds, Call()
        with ExitStack() as reading:
            uploads = await asyncio.wait_for(self._read(request, reading), self.seconds)
            _refuse_unless(self._free_places > 0)
            self._add_places(-1)
            reading.callback(self._add_places, 1)
            job = asyncio.wrap_future(self._threads.submit(work, uploads, call))
            # A caller who has left keeps the place and the files until the thread is free.
            job.add_done_callback(partial(_finish, reading.pop_all()))
        hang_up = asyncio.ensure_future(request.receive())  # No other message follows the body.
        try:
            waiting: list[asyncio.Future[Any]] = [job, hang_up]
            left = deadline - time.monotonic()
            await asyncio.wait(waiting, timeout=left, return_when=asyncio.FIRST_COMPLETED)
            if job.done():
                return job.result()
            raise ClientDisconnect if hang_up.done() else asyncio.TimeoutError
        finally:
            hang_up.cancel()
            call.cancel()

    async def _read(self, request: Request, held: ExitStack) -> list[Upload]:
        body = self._body(request, held)
        kind = request.headers.get("content-type", "").lower()
        if kind.startswith("application/json"):
            advice = "Send the file itself, or a form with 'file'."
            raise HTTPException(400, f"the body is JSON. {advice}")
        if not kind.startswith("multipart/"):
            spool: Any = SpooledTemporaryFile(_LARGEST_IN_MEMORY)  # noqa: SIM115
            whole = UploadFile(held.enter_context(spool))
            async for chunk in body:
                await whole.write(chunk)
            return [Upload("the body", whole.file)]
        try:
            form = await MultiPartParser(request.headers, body, max_files=MAX_FILES).parse()
        except MultiPartException as error:
            status = 413 if error.message.startswith("Too many") else 400
            raise HTTPException(status, f"the form: {error.message}") from None
        for _, part in form.multi_items():
            if not isinstance(part, str):
                held.callback(part.file.close)
        return [_upload(*part) for part in form.multi_items() or [("file", "")]]

    async def _body(self, request: Request, held: ExitStack) -> AsyncGenerator[bytes, None]:
        size = 0

        @held.callback
        def give_back() -> None:
            self._free_bytes += size

        async for chunk in request.stream():
            size, self._free_bytes = size + len(chunk), self._free_bytes - len(chunk)
            self._refuse_size(size)  # One sent in chunks tells no length.
            _refuse_unless(self._free_bytes >= 0)
            yield chunk

    def _add_places(self, count: int) -> None:
        self._free_places += count

    def _refuse_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            limit = f"{self._max_body_bytes / 1e6:,.4g} MB"
            raise HTTPException(413, f"the upload is larger than the gateway's limit of {limit}")


def _refuse_unless(has_room: bool) -> None:
    if not has_room:
        raise HTTPException(503, "too many requests are in flight", {"Retry-After": "1"})


def _finish(held: ExitStack, job: asyncio.Future[Any]) -> None:
    held.close()
    if not job.cancelled():
        drop_locals(job.exception())  # Asking also keeps asyncio from logging an unheard error.


def _upload(field: str, part: UploadFile | str) -> Upload:
    if field != "file":
        advice = "Send images as 'file', and parameters in the query."
        raise HTTPException(400, f"the form has the field {describe(field)}. {advice}")
    if isinstance(part, str):
        raise HTTPException(400, "the form has no file as 'file'. With curl: -F file=@photo.jpg")
    return Upload(part.filename or "the form's file", part.file)


async def error_response(request: Request, error: Exception) -> JSONResponse:
    status, message = _status_and_message(error)
    if status >= 500 and isinstance(error, TritonModelError):
        request_id = getattr(request.state, "id", None)  # Triton's log has it too.
        log.error("%s%s", f"request {request_id!r}: " if request_id else "", printable_error(error))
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
