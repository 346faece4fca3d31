"""From what went wrong to what a caller is told, which never includes a traceback or a path."""

import asyncio
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from triton_python_model._gateway.catalogue import NoSuchModelError, log
from triton_python_model.errors import InferenceError, InvalidInputError, TritonModelError

EXPECTED = (HTTPException, TritonModelError, asyncio.TimeoutError, ClientDisconnect)
_TOO_LATE = 504, "there was no answer within the gateway's time limit"
_FAILED = 500, "the model or the gateway failed. The gateway's log has the cause."
_BY_CODE = {
    "UNAVAILABLE": (503, "Triton or the model is unavailable. Try again shortly."),
    "DEADLINE_EXCEEDED": _TOO_LATE,
    "413": (413, "the file is too large for a proxy in front of Triton"),
}
# What the client, ensembles and pipelines put before a message on its way out.
_ON_THE_WAY = re.compile(r"(model '.*?' (at \S+|failed): |in ensemble '.*?', |(image|view) \d+: )*")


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
def naming(file: str, parameters: Collection[str] = ()) -> Iterator[None]:
    """A refusal names the file, unless it is about a parameter."""
    try:
        yield
    except (InferenceError, InvalidInputError) as error:
        if getattr(error, "code", "INVALID_ARG") != "INVALID_ARG":
            raise
        message = _ON_THE_WAY.sub("", str(error), count=1)
        of_a_value = message.lower().startswith(("parameter", *(f"{p}:" for p in parameters)))
        raise InvalidInputError(message if of_a_value else f"{file}: {message}") from None
