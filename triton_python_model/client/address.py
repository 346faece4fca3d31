"""Reading a model's URL."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import quote, unquote

from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import TASKS

_SCHEMES = ("http", "https", "grpc", "grpcs")
_HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:(?P<port>[0-9]{1,5}))?")
_PATH = re.compile(
    r"""
    ( (?P<prefix>(/[^/?\#]+)*?) /v2/models )?
    ( /(?P<model>[^/?\#]+) (/versions/(?P<version>[0-9]+))? (/(?P<ending>[^/?\#]+))? )?
    """,
    re.VERBOSE,
)
_TRITON_ENDINGS = ("infer", "config", "ready")
# Ultralytics' names for the tasks, as its URLs end. Its models send raw tensors, not our form.
_ULTRALYTICS_ENDINGS = ("detect", "segment", "classify", "pose", "obb", "semantic", "depth")


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str  # With its port.
    prefix: str  # The path under which a proxy shows the server, such as "/team/triton".
    model: str
    version: str
    task: str | None

    @property
    def is_grpc(self) -> bool:
        return self.scheme.startswith("grpc")

    @property
    def is_secure(self) -> bool:
        return self.scheme.endswith("s")

    @property
    def server(self) -> str:
        return self.host + self.prefix

    def __str__(self) -> str:
        what = f"model {self.model!r}" if self.model else "the server"
        return f"{what} at {self.scheme}://{self.server}"


def parse_address(url: str, model: str = "", scheme: str = "", version: str = "") -> Address:
    """Parse a model's URL. `model` and `scheme` override those in the URL."""
    named_scheme, _, rest = url.rpartition("://")
    scheme = (scheme or named_scheme or "grpc").lower()
    host, slash, path = rest.strip("/").partition("/")
    parts = _PATH.fullmatch(slash + path)
    if not (scheme in _SCHEMES and _is_host(host) and parts and (model or parts["model"])):
        raise InvalidInputError(
            f"{url!r} does not name a model. Write <scheme>://<host>:<port>/<model> or "
            "<scheme>://<host>[/<prefix>]/v2/models/<model>, where the scheme is one of "
            f"{', '.join(_SCHEMES)}."
        )
    if version and parts["version"] not in (None, version):
        raise InvalidInputError(f"{url!r} names a version other than the requested {version}")
    address = Address(
        scheme,
        host,
        quote(parts["prefix"] or "", safe="/%:@!$&'()*+,;="),
        model or unquote(parts["model"]),
        version or parts["version"] or "",
        _task(parts["ending"]),
    )
    if address.is_grpc and address.prefix:
        raise InvalidInputError(
            f"{url!r}: gRPC cannot go through the path {address.prefix}. Use http or https."
        )
    return address


def parse_server(url: str) -> Address:
    """Parse a server's URL, which names no model. Any path is a proxy's prefix."""
    root = url.rstrip("/").removesuffix("/v2")
    with suppress(InvalidInputError):
        if "/v2/" not in root:
            return replace(parse_address(f"{root}/v2/models", "any"), model="")
    raise InvalidInputError(
        f"{url!r} is not a server's address. Write grpc://<host>:<port> or "
        "http://<host>:<port>[/<prefix>], with no model. For TLS, grpcs and https."
    )


def _is_host(text: str) -> bool:
    found = _HOST.fullmatch(text)
    return found is not None and int(found["port"] or 0) < 2**16


def _task(ending: str | None) -> str | None:
    is_foreign = ending in _TRITON_ENDINGS or ending in _ULTRALYTICS_ENDINGS
    is_users_task = ending in TASKS and ending != "depth"  # A user may define a "pose", say.
    return None if is_foreign and not is_users_task else ending
