"""Triton's gRPC protocol, made safe for a process that forks.

gRPC prepares itself for a fork only if no thread is inside it. Otherwise the child may crash or
hang on its first call. So a fork waits for the calls in flight, and new calls wait for the fork.
"""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import grpc
from tritonclient.grpc import InferenceServerClient, InferResult, service_pb2
from tritonclient.grpc._utils import _get_inference_request, get_error_grpc
from tritonclient.utils import InferenceServerException

from triton_python_model.client.channel import LARGEST_MESSAGE, Call, Target
from triton_python_model.errors import InferenceError

# What gRPC says when something else accepts the connection.
_NOT_GRPC = re.compile("failed to connect.*(Socket closed|reset by peer)|HTTP/?[12]", re.IGNORECASE)
_CODES = {"INVALID_ARGUMENT": "INVALID_ARG", "UNIMPLEMENTED": "UNSUPPORTED"}
_SECONDS_A_FORK_WAITS = 5
_INFER, _LARGE = "/inference.GRPCInferenceService/ModelInfer", 2**20
_UNUSED = dict.fromkeys(("sequence_id", "sequence_start", "sequence_end", "priority"), 0)


def grpc_client(target: Target) -> Any:
    with between_forks():
        return InferenceServerClient(
            target.address.host,
            ssl=target.address.is_secure,
            root_certificates=target.root_certificates,
            channel_args=[
                ("grpc.max_send_message_length", LARGEST_MESSAGE),
                ("grpc.max_receive_message_length", LARGEST_MESSAGE),
                ("grpc.use_local_subchannel_pool", 1),  # A new channel really reconnects.
            ],
        )


class GrpcChannel:
    def __init__(self, target: Target) -> None:
        self._client, self._timeout = grpc_client(target), target.timeout
        self._model = {"model_name": target.address.model, "model_version": target.address.version}

    def config(self, headers: Mapping[str, str]) -> Mapping[str, Any]:
        answer = self._call(self._client.get_model_config, headers, as_json=True, **self._model)
        return dict(answer["config"])

    def metadata(self, headers: Mapping[str, str]) -> Mapping[str, Any]:
        answer = self._call(self._client.get_model_metadata, headers, as_json=True, **self._model)
        return dict(answer)

    def index(self, headers: Mapping[str, str]) -> Sequence[Mapping[str, str]]:
        answer = self._call(self._client.get_model_repository_index, headers, as_json=True)
        return list(answer.get("models", ()))

    def infer(
        self, headers: Mapping[str, str], inputs: Iterator[Any], call: Call | None, **request: Any
    ) -> Any:
        method = partial(self._cancellable, call) if call else self._client.infer
        return self._call(method, headers, inputs=inputs, **self._model, **request)

    def _cancellable(
        self, call: Call, headers: Mapping[str, str], client_timeout: float | None, **request: Any
    ) -> Any:
        """`tritonclient`'s own call would hold two copies of the request until the answer came."""
        with call.writing:
            message = _get_inference_request(**request, **_UNUSED, timeout=None).SerializeToString()
        # To the server a stream of one message is the same, and gRPC frees that once it is sent.
        # It costs a thread, which a small request is not worth.
        if len(message) > _LARGE:
            kind, message = self._client._channel.stream_unary, iter([message])
        else:
            kind = self._client._channel.unary_unary
        method = kind(_INFER, response_deserializer=service_pb2.ModelInferResponse.FromString)
        try:
            # Closing the channel cancels its one call. A future would cost a thread too.
            with call.stopped_by(self._client.close):
                answer = method(message, client_timeout, tuple(headers.items()))
        except (grpc.RpcError, ValueError) as error:  # The second is for a closed channel.
            if not call.is_cancelled:
                raise get_error_grpc(error) if isinstance(error, grpc.RpcError) else error from None
        if call.is_cancelled:
            raise InferenceError("the request was cancelled", "CANCELLED")
        return InferResult(answer)

    def close(self) -> None:
        with between_forks():
            self._client.close()

    def _call(self, method: Callable[..., Any], headers: Mapping[str, str], **options: Any) -> Any:
        try:
            with between_forks():
                return method(headers=headers, client_timeout=self._timeout, **options)
        except InferenceServerException as error:
            if not error.status():  # The client itself refused the request.
                raise
            status, message = error.status().removeprefix("StatusCode."), error.message()
            if _NOT_GRPC.search(message):
                message += ". If the server is up, this is not Triton's gRPC port."
            raise InferenceError(message, _CODES.get(status, status)) from None


class _Gate:
    """Counts this process's calls in flight, and the forks that wait for them."""

    def __init__(self, obstacle: str = "") -> None:
        self.changed = threading.Condition()
        self.calls = self.forks = 0
        self.was_used = False
        self.obstacle = obstacle  # Why gRPC cannot work in this process.


_gate = _Gate()


@contextmanager
def between_forks() -> Iterator[None]:
    gate = _gate
    if gate.obstacle:
        raise InferenceError(
            f"gRPC cannot work in this process, which was forked {gate.obstacle}. "
            "Use HTTP, or start workers with the method 'spawn'.",
            "UNSUPPORTED",
        )
    with gate.changed:
        gate.changed.wait_for(lambda: not gate.forks)
        gate.calls += 1
        gate.was_used = True
    try:
        yield
    finally:
        with gate.changed:
            gate.calls -= 1
            gate.changed.notify_all()


def _before_fork() -> None:
    with _gate.changed:
        _gate.forks += 1
        _gate.changed.wait_for(lambda: not _gate.calls, _SECONDS_A_FORK_WAITS)


def _in_parent() -> None:
    with _gate.changed:
        _gate.forks -= 1
        _gate.changed.notify_all()


def _in_child() -> None:
    global _gate
    obstacle = _gate.obstacle
    support = os.environ.get("GRPC_ENABLE_FORK_SUPPORT", "")
    if _gate.calls:
        obstacle = "during a gRPC call"
    elif _gate.was_used and support.lower() in ("0", "false", "no"):
        obstacle = f"with GRPC_ENABLE_FORK_SUPPORT={support}"
    _gate = _Gate(obstacle)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
