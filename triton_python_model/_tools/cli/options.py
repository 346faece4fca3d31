"""Options that several commands have, and the models that they open."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from triton_python_model._local.fake.module import fake_backend
from triton_python_model._local.repository.entry import entry_model
from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._tools.cli.tracebacks import each_traceback_once
from triton_python_model._tools.images.listing import tidied
from triton_python_model._tools.images.origin import Origin, files_digest
from triton_python_model._tools.images.stills import Predict
from triton_python_model._tools.spelling import parameter_warnings
from triton_python_model._tools.terminal import report
from triton_python_model.client import TritonRemoteModel
from triton_python_model.client.inputs import image_input
from triton_python_model.client.predictor import Predictor
from triton_python_model.formats.base import TASK_PLUGINS, Json, result_type
from triton_python_model.parameters import fold


def add_pairs(parser: argparse.ArgumentParser, *flags: str, help: str, signs: str = "=") -> None:
    """An option that takes NAME=VALUE, any number of times."""

    def pair(text: str) -> tuple[str, str]:
        name, *value = re.split(f"[{signs}]", text, maxsplit=1)
        if not value or not name.strip():
            raise argparse.ArgumentTypeError(f"write NAME{signs[0]}VALUE; got {text!r}")
        return name.strip(), value[0].strip()

    metavar = f"NAME{signs[0]}VALUE"
    parser.add_argument(*flags, type=pair, action="append", default=[], metavar=metavar, help=help)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_request_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="the model's name (default: the outermost, or the URL's)")
    tasks = ", ".join(entry.name for entry in TASK_PLUGINS.entries()).replace("%", "%%")
    parser.add_argument("--task", help=f"for a model without task_output: {tasks}")
    add_pairs(parser, "-p", "--parameter", help="a request parameter; may be repeated")


def add_connection_options(parser: argparse.ArgumentParser) -> None:
    add_pairs(parser, "-H", "--header", help="a header for Triton; may be repeated", signs=":=")
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help="default: 60")
    parser.add_argument("--root-certificates", metavar="FILE", help="a PEM file to trust for TLS")


def add_server_options(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    parser.add_argument("--model-version", type=positive, metavar="N", help="default: the latest")
    parser.add_argument("--in-flight", type=positive, default=4, metavar="N", help="default: 4")
    parser.add_argument("--retries", type=int, default=3, metavar="N", help="default: 3")


def stop_on_signals() -> None:
    """Each becomes a KeyboardInterrupt. A shell starts background jobs with SIGINT ignored."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)


@dataclass(frozen=True)
class OpenModel:
    """Calling it gives one image's document."""

    predict: Predict
    origin: Callable[[], Origin]  # What tells its answers from another model's.

    def __call__(self, image: Any) -> Json:
        return self.predict(image)


def any_model(
    target: str, arguments: argparse.Namespace
) -> tuple[AbstractContextManager[OpenModel], int]:
    """A repository's or a URL's, and how many requests it may get at once."""
    if os.path.isdir(target) or ":" not in target:
        return local_model(target, arguments), 1
    return remote_model(target, arguments), arguments.in_flight


@contextmanager
def local_model(
    repository: str, arguments: argparse.Namespace, on_answer: Callable[..., None] | None = None
) -> Iterator[OpenModel]:
    repository = tidied(repository)
    name = arguments.model or entry_model(Path(repository))
    version = getattr(arguments, "model_version", None)  # `run` does not have it.
    folder = Path(os.path.abspath(Path(repository, name)))
    with fake_backend(), Runner(folder.parent, on_answer) as runner, each_traceback_once():
        model = runner.model(folder.name, version)
        predict = _predict_with(Predictor(model), arguments, runner._models.values())
        asked = _asked(folder.name, arguments)
        yield OpenModel(
            predict, lambda: asked | {"set of files": files_digest(runner.reached_from(model))}
        )


@contextmanager
def remote_model(url: str, arguments: argparse.Namespace) -> Iterator[OpenModel]:
    with TritonRemoteModel(
        url,
        arguments.model or "",
        version=arguments.model_version or "",
        timeout=arguments.timeout,
        retries=arguments.retries,
        headers=dict(arguments.header),
        root_certificates=arguments.root_certificates,
    ) as model:
        served = {"version": model._connection._address.version or "the latest"}
        yield OpenModel(
            _predict_with(model, arguments), lambda: _asked(model.endpoint, arguments) | served
        )


def _asked(model: str, arguments: argparse.Namespace) -> dict[str, object]:
    """0.5 and .50 are one value. Headers are left out, since they may be secrets."""
    sent = {fold(name): value for name, value in arguments.parameter}
    for name, value in sent.items():
        with suppress(ValueError):
            sent[name] = str(float(value))
    return {"model": model, "set of parameters": sent}


def _predict_with(
    model: Predictor, arguments: argparse.Namespace, loaded: Iterable[LocalModel] = ()
) -> Predict:
    # What is wrong for every image is said once.
    image_input(model._config)
    sent = dict(arguments.parameter)
    for warning in parameter_warnings(sent, loaded) if sent else ():
        report(f"warning: {warning}")
    task = arguments.task and result_type(arguments.task).task
    headers = dict(getattr(arguments, "header", ()))
    return partial(model.predict, task=task, parameters=sent, headers=headers)


@contextmanager
def reserved_stdout() -> Iterator[BinaryIO]:
    """Standard output for the caller alone. What a model prints, even from C, goes to stderr."""
    sys.stdout.flush()
    with open(os.dup(1), "wb") as reserved, redirect_stdout(sys.stderr):
        os.dup2(2, 1)
        try:
            yield reserved
        finally:
            os.dup2(reserved.fileno(), 1)
