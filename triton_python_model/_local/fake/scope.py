"""One model's view of the interpreter.

On Triton each model has its own process. Here they share one, so a model's folders and the modules
that it imports from them, and their tasks, are visible only while its code runs.
"""

import os
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any
from weakref import WeakSet

from triton_python_model.formats.base import TASKS, Result, tasks_in_view

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_active: list["Scope"] = []
_private_tasks: WeakSet[type[Result]] = WeakSet()  # From the modules in some model's folders.

# sys.modules and sys.path belong to the whole process, so one model runs at a time.
_interpreter_lock = threading.RLock()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.scopes: list[Scope] = []  # The scopes that this thread has entered.
        self.calls = 0  # The depth of nested BLS calls on this thread.


_thread = _ThreadState()


def turn_to_run() -> AbstractContextManager[object]:
    """The lock that lets one model run at a time. A called model runs under its caller's."""
    return nullcontext() if _thread.calls else _interpreter_lock


class _KnownTasks(dict[str, type[Result]]):
    """A model's own tasks. A lookup also finds others, unless another model owns them."""

    def __missing__(self, key: str) -> type[Result]:
        if TASKS[key] in _private_tasks:
            raise KeyError(key)
        return TASKS[key]


class Scope:
    def __init__(self, version_folder: Path, call_model: Callable[[Any], Any], *, on_disk: bool):
        self.instance: object = None
        self._calling = threading.RLock()
        self.version_folder = version_folder
        self._call_model = call_model
        self._folders = [version_folder, version_folder.parent] if on_disk else []
        self._own_names = {
            child.name.partition(".")[0]
            for folder in self._folders
            for child in folder.iterdir()
            if child.is_dir() or child.suffix in (".py", ".so")
        }
        self._modules: dict[str, ModuleType] = {}
        self._tasks = _KnownTasks()
        self._added_path: list[str] = []  # What the model's own code put on sys.path.

    def call_model(self, request: Any) -> Any:
        """Make a BLS call. Any of the model's threads may call, but only one at a time."""
        with self._calling:
            _thread.calls += 1
            try:
                return self._call_model(request)
            finally:
                _thread.calls -= 1

    @contextmanager
    def entered(self) -> Iterator[None]:
        with turn_to_run():
            outer_path, hidden = sys.path[:], self._take_modules(self._own_names)
            # A model that calls another must not lend it its own modules.
            if _active:
                hidden |= self._take_modules(_active[-1]._own_names)
            lent = [*map(str, _active[-1]._folders), *_active[-1]._added_path] if _active else []
            sys.modules.update(self._modules)
            # Triton puts a model's folders after the installed packages.
            inner_path = [
                *(entry for entry in outer_path if entry.startswith(_INSTALLED)),
                *map(str, self._folders),
                *(e for e in outer_path if not e.startswith(_INSTALLED) and e not in lent),
            ]
            sys.path[:] = [*self._added_path, *inner_path]
            loaded = list(sys.modules)
            _active.append(self)
            _thread.scopes.append(self)
            outer_tasks = tasks_in_view.set(self._tasks)
            try:
                yield
            finally:
                with self._calling:  # A call that one of its threads still makes must end first.
                    _thread.scopes.pop()
                    _active.pop()
                self._added_path = [str(entry) for entry in sys.path if entry not in inner_path]
                if self._added_path:
                    self._adopt(sys.modules.keys() - loaded)
                tasks_in_view.reset(outer_tasks)
                for task in self._tasks.values():
                    if task.__module__.partition(".")[0] in self._own_names:
                        _private_tasks.add(task)
                self._modules = self._take_modules(self._own_names)
                sys.modules.update(hidden)
                sys.path[:] = outer_path

    def _runs(self, frame: FrameType) -> bool:
        """Whether a frame is of this model's own code."""
        is_own_file = any(Path(frame.f_code.co_filename).is_relative_to(f) for f in self._folders)
        return is_own_file or frame.f_locals.get("self", self) is self.instance

    def _adopt(self, new_modules: set[str]) -> None:
        """Treat modules from the folders that the model put on `sys.path` as its own."""
        folders = tuple(os.path.join(os.path.abspath(entry), "") for entry in self._added_path)
        for name in new_modules:
            module, top = sys.modules[name], name.partition(".")[0]
            if top in new_modules and os.path.abspath(_file_of(module) or "/").startswith(folders):
                self._own_names.add(top)

    @staticmethod
    def _take_modules(names: set[str]) -> dict[str, ModuleType]:
        """Remove these top-level modules and their submodules, unless they are installed ones."""
        present = [name for name in names if name in sys.modules and not is_installed(name)]
        if not present:
            return {}
        within = _starting_with(tuple(f"{name}." for name in present), tuple(sys.modules))
        return {name: sys.modules.pop(name) for name in present + within}


@lru_cache(maxsize=32)
def _starting_with(starts: tuple[str, ...], names: tuple[str, ...]) -> list[str]:
    """Cached, since each request would otherwise scan thousands of module names."""
    return [name for name in names if name.startswith(starts)]


def is_installed(name: str) -> bool:
    return name in sys.stdlib_module_names or _file_of(sys.modules[name]).startswith(_INSTALLED)


def _file_of(module: object) -> str:
    return getattr(module, "__file__", None) or ""


def current_scope() -> Scope:
    if _thread.scopes:
        return _thread.scopes[-1]
    running = _active[:]
    if not running:
        raise RuntimeError("this works only while a loaded model's code runs")
    # A model started this thread. Its callee may be running too, so the stack tells which it was.
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    return next((scope for scope in running if any(map(scope._runs, frames))), running[0])
