"""What a request must pass: the token, and the limits on size, number and time."""

import asyncio
import hmac
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from triton_python_model.errors import describe

T = TypeVar("T")

MAX_FILES = 100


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

    async def let_in(self, request: Request, work: Callable[[Iterator[Upload]], T]) -> T:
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
            raise HTTPException(
                400, "the body is JSON. Send the file itself, or a form with 'file'."
            )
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
            raise HTTPException(413, f"the body is larger than {self._max_body_bytes:,} bytes")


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
