"""Triton's gRPC protocol."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from triton_python_model.client.channel import LARGEST_MESSAGE, Target
from triton_python_model.client.grpc_forks import between_forks
from triton_python_model.errors import InferenceError

# What gRPC says when something else accepts the connection.
_NOT_GRPC = re.compile("failed to connect.*(Socket closed|reset by peer)|HTTP/?[12]", re.IGNORECASE)
_CODES = {"INVALID_ARGUMENT": "INVALID_ARG", "UNIMPLEMENTED": "UNSUPPORTED"}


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
        self._client = grpc_client(target)
        self._common = {
            "model_name": target.address.model,
            "model_version": target.address.version,
            "client_timeout": target.timeout,
        }

    def config(self, headers: Mapping[str, str]) -> Mapping[str, Any]:
        with _calling():
            answer = self._client.get_model_config(headers=headers, as_json=True, **self._common)
        return dict(answer["config"])

    def metadata(self, headers: Mapping[str, str]) -> Mapping[str, Any]:
        with _calling():
            return dict(
                self._client.get_model_metadata(headers=headers, as_json=True, **self._common)
            )

    def index(self, headers: Mapping[str, str]) -> Sequence[Mapping[str, str]]:
        with _calling():
            answer = self._client.get_model_repository_index(
                headers, as_json=True, client_timeout=self._common["client_timeout"]
            )
        return list(answer.get("models", ()))

    def infer(self, headers: Mapping[str, str], **request: Any) -> Any:
        with _calling():
            return self._client.infer(headers=headers, **self._common, **request)

    def close(self) -> None:
        with between_forks():
            self._client.close()


@contextmanager
def _calling() -> Iterator[None]:
    try:
        with between_forks():
            yield
    except InferenceServerException as error:
        if not error.status():  # The client itself refused the request.
            raise
        status, message = error.status().removeprefix("StatusCode."), error.message()
        if _NOT_GRPC.search(message):
            message += ". If the server is up, this is not Triton's gRPC port."
        raise InferenceError(message, _CODES.get(status, status)) from None
