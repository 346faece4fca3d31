"""What a `Connection` needs of a protocol, and the pool in which its threads share channels."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from triton_python_model.client.address import Address
from triton_python_model.errors import InferenceError

LARGEST_MESSAGE = 2**31 - 1  # gRPC's limit, so that both protocols take the same.


@dataclass(frozen=True)
class Target:
    """A model, and how to reach it."""

    address: Address
    timeout: float | None
    root_certificates: str | None


class Call:
    """What the gateway needs of a request beyond its answer: to cancel it, and to know the version.

    Writing a request copies its file several times. Calls that share `writing` take turns at that.
    """

    def __init__(self) -> None:
        self.writing: AbstractContextManager[object] = nullcontext()
        self.is_cancelled, self.version = False, ""
        self._lock = threading.Lock()
        self._stop: Callable[[], object] | None = None

    def cancel(self) -> None:
        """From any thread."""
        with self._lock, suppress(OSError):
            self.is_cancelled = True
            if self._stop:
                self._stop()

    @contextmanager
    def stopped_by(self, stop: Callable[[], object]) -> Iterator[None]:
        self._stop = stop
        try:
            if self.is_cancelled:
                self.cancel()
            yield
        finally:
            with self._lock:  # After this, the channel may carry another's request.
                self._stop = None


class Channel(Protocol):
    """One connection, for one call at a time. An error response raises InferenceError."""

    def config(self, headers: Mapping[str, str]) -> Mapping[str, Any]: ...

    def metadata(self, headers: Mapping[str, str]) -> Mapping[str, Any]: ...

    def index(self, headers: Mapping[str, str]) -> Sequence[Mapping[str, str]]: ...

    def infer(
        self, headers: Mapping[str, str], inputs: Iterator[Any], call: Call | None, **request: Any
    ) -> Any:
        """Takes `tritonclient`'s inputs, outputs, request_id and parameters; gives its result.

        It lets go of the inputs once it has written the request.
        """

    def close(self) -> None: ...


# After these, an answer may still be on its way, and the next call would take it for its own.
_NO_ANSWER = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "UNKNOWN", "CANCELLED")


class Pool:
    """Channels to reuse. It grows to the largest number of calls that have run at once."""

    def __init__(self, connect: Callable[[], Channel]) -> None:
        self._connect = connect
        # By process: a forked child has its parent's sockets, and must leave them alone. There is
        # no lock, since a fork could leave one held. Popping and appending are atomic.
        self._idle: dict[int, list[Channel]] = {}
        self.is_closed = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": {}}

    @contextmanager
    def borrowed(self) -> Iterator[Channel]:
        try:
            channel = self._own().pop()
        except IndexError:
            channel = self._connect()
        try:
            yield channel
        except BaseException as error:
            if isinstance(error, InferenceError) and error.code not in _NO_ANSWER:
                self._give_back(channel)
            else:
                channel.close()
            raise
        self._give_back(channel)

    def close(self) -> None:
        """A channel that is in use closes when its call ends."""
        self.is_closed = True
        with suppress(IndexError):
            while True:
                self._own().pop().close()

    def _own(self) -> list[Channel]:
        return self._idle.setdefault(os.getpid(), [])

    def _give_back(self, channel: Channel) -> None:
        self._own().append(channel)
        if self.is_closed:
            self.close()
