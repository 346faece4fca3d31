"""`tritonclient`'s own clients, for callers who ask for `triton_client`."""

import importlib
import os
import ssl
import threading
from typing import Any

from triton_python_model.client.channel import LARGEST_MESSAGE, Target


class RawClients:
    """The HTTP client works only in the thread and process that made it, and cannot be freed while
    that thread ends. So each thread has its own, and they are kept here.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        self._by_process: dict[int, dict[threading.Thread, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_process": {}}

    def get(self) -> Any:
        clients, thread = self._own(), threading.current_thread()
        if thread not in clients:
            self._close([other for other in list(clients) if not other.is_alive()])
            clients[thread] = self._connect()
        return clients[thread]

    def plugin(self) -> Any:
        """What the caller has registered on this thread's client to add headers, if anything."""
        client = self._own().get(threading.current_thread())
        return client and client.plugin()

    def close(self) -> None:
        self._close(list(self._own()))

    def _own(self) -> dict[threading.Thread, Any]:
        return self._by_process.setdefault(os.getpid(), {})

    def _close(self, threads: list[threading.Thread]) -> None:
        for client in filter(None, (self._own().pop(thread, None) for thread in threads)):
            client.close()

    def _connect(self) -> Any:
        address, timeout = self._target.address, self._target.timeout
        if address.is_grpc:
            from triton_python_model.client.grpc_channel import grpc_client

            return grpc_client(self._target)
        if len(self._by_process) > 1:  # A forked child has its parent's event loop.
            importlib.import_module("gevent").reinit()
        return importlib.import_module("tritonclient.http").InferenceServerClient(
            address.server,
            connection_timeout=timeout,
            network_timeout=timeout,
            ssl=address.is_secure,
            ssl_context_factory=self._tls_context if address.is_secure else None,
            max_response_size=LARGEST_MESSAGE,
        )

    def _tls_context(self, **_: object) -> Any:
        context = importlib.import_module("gevent.ssl").SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self._target.root_certificates:
            context.load_verify_locations(self._target.root_certificates)
        else:
            context.load_default_certs()
        return context
