"""Observes what the user's code runs, imports and reads, by `sys.monitoring` and an audit hook."""

import builtins
import importlib
import os
import sys
import threading
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Protocol

from lightning_perceptra.provenance.origins import (
    OWN_PACKAGE,
    Origin,
    get_origin,
    get_package_name,
)

_EVENTS = sys.monitoring.events
_UNRESERVED_TOOL_IDS = (3, 4)
_IMPORT_MODULE_CODE = importlib.import_module.__code__
_GET_VARIABLE_CODE = type(os.environ).__getitem__.__code__
_IMPORT_SYSTEM = ("importlib._bootstrap", "importlib._bootstrap_external")
# These read the user's source to compile or quote it, and the hash of the code covers that.
_SOURCE_READERS = ("linecache", "numba")
# After these, code runs or data come in where the tracer cannot observe them.
_PROCESS_EVENTS = ("_posixsubprocess.fork_exec", "os.fork", "os.posix_spawn", "os.system")
_PROCESS_POOL_METHODS = ("Pool._map_async", "Pool.apply_async", "ProcessPoolExecutor.submit")
_AUDIT_EVENTS = {
    *_PROCESS_EVENTS,
    *("subprocess.Popen", "socket.connect"),
    *("open", "sqlite3.connect", "ctypes.dlopen", "os.listdir", "os.scandir"),
}

_tracers: list["Tracer"] = []  # several if a study runs within another, or beside it
_cleanup = ExitStack()  # removes their hooks, when the last one exits
_thread_state = threading.local()


class Listener(Protocol):
    """Receives, from any thread, what a `Tracer` attributes to the user's code."""

    def covers_code(self, code: CodeType) -> bool:
        """Return whether `code` is known to be the user's, even if it has no module."""

    def uses_package(self, package_name: str) -> bool:
        """Return whether an installed package's code counts as the user's."""

    def on_user_code(self, code: CodeType, namespace: Mapping[str, object]) -> None: ...

    def on_package(self, package_name: str) -> None: ...

    def on_import(self, module: ModuleType) -> None: ...

    def on_file_read(self, path: Path) -> None: ...

    def on_file_created(self, path: Path) -> None: ...

    def on_directory_listed(self, path: Path) -> None: ...

    def on_variable_read(self, name: str) -> None: ...

    def on_untraceable(self, reason: str) -> None: ...


@contextmanager
def suspend_tracing() -> Iterator[None]:
    """Hide what this thread does from all tracers."""
    was_suspended = _is_suspended()
    _thread_state.is_suspended = True
    try:
        yield
    finally:
        _thread_state.is_suspended = was_suspended


class Tracer:
    """Reports to `listener` while it is entered as a context manager.

    A code object is reported at its first call only, until `reset`. The hooks for imports and
    files are installed when the user's code first runs, so that other work does not pay for them.
    """

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._has_hooks = self._has_run_user_code = False

    def __enter__(self) -> None:
        self._caller_frames = set(_iterate_frames(sys._getframe()))
        self._earlier_threads = set(threading.enumerate())
        tool_id = _acquire_tool_id()
        if tool_id is None:
            self._listener.on_untraceable("runs while other tools occupy sys.monitoring")
            return
        self._tool_id = tool_id
        _tracers.append(self)
        sys.monitoring.set_events(tool_id, _EVENTS.PY_START)
        sys.monitoring.restart_events()

    def __exit__(self, *exception: object) -> None:
        if self in _tracers:
            _tracers.remove(self)
            if not _tracers:
                sys.monitoring.set_events(self._tool_id, 0)
                _cleanup.close()
        self._caller_frames.clear()
        self._has_hooks = False

    def reset(self) -> None:
        """Report the code that has run so far again at its next call."""
        if self._has_run_user_code:
            self._has_run_user_code = False
            sys.monitoring.restart_events()

    def handle_start(self, frame: FrameType) -> None:
        """Handle the first call of a code object, or any read of an environment variable."""
        code, namespace = frame.f_code, frame.f_globals
        origin = get_origin(namespace)
        if code is _GET_VARIABLE_CODE:
            if self._is_called_by_user(frame):
                self._listener.on_variable_read(frame.f_locals["key"])
        elif code.co_qualname in _PROCESS_POOL_METHODS and self._is_below_user(frame):
            self._listener.on_untraceable("runs code in another process")
        elif self._is_user_frame(frame):
            self._install_hooks()
            self._watch(code, _EVENTS.CALL)
            if origin is Origin.INSTALLED:
                self._listener.on_package(get_package_name(namespace))
            elif not getattr(namespace.get("__spec__"), "_initializing", False):
                self._listener.on_user_code(code, namespace)
            elif code.co_name == "<module>":  # it is reported whole, once it has been imported
                self._watch(code, _EVENTS.PY_RETURN)
        elif origin is Origin.INSTALLED and self._has_hooks and self._is_below_user(frame):
            self._listener.on_package(get_package_name(namespace))

    def handle_return(self, frame: FrameType, result: object) -> None:
        """Handle the end of `importlib.import_module`, or of a user's module."""
        if frame.f_code is not _IMPORT_MODULE_CODE:
            self._report_import(sys.modules.get(frame.f_globals["__name__"]))
        elif self._is_called_by_user(frame):
            self._report_import(result)

    def handle_import(self, frame: FrameType, modules: Sequence[object]) -> None:
        """Handle an import statement, which may have found its `modules` loaded already."""
        if self._is_called_by_user(frame):
            for module in modules:
                self._report_import(module)

    def handle_path_argument(self, path: Path) -> None:
        """Handle a file's path on its way to an installed package, which may open it in C."""
        self._listener.on_file_read(path)

    def handle_audit_event(self, frame: FrameType, event: str, arguments: Sequence[object]) -> None:
        """Handle one of the `_AUDIT_EVENTS`."""
        if event == "socket.connect" and self._is_below_user(frame):
            self._listener.on_untraceable("opens a network connection")
        elif event in (*_PROCESS_EVENTS, "subprocess.Popen") and self._is_below_user(frame):
            self._listener.on_untraceable("runs code in another process")
        elif event in ("os.listdir", "os.scandir") and self._is_below_user(frame):
            self._listener.on_directory_listed(_to_path(arguments[0]) or Path())
        elif event in ("sqlite3.connect", "ctypes.dlopen") and self._is_below_user(frame):
            if (path := _to_path(arguments[0])) is not None:
                self._listener.on_file_read(path)
        elif event == "open" and self._is_user_file_access(frame):
            path, flags = _to_path(arguments[0]), arguments[2]
            if path is None or not isinstance(flags, int):
                return
            if flags & (os.O_TRUNC | os.O_EXCL):
                self._listener.on_file_created(path)
            elif not flags & os.O_WRONLY:
                self._listener.on_file_read(path)

    def _report_import(self, module: object) -> None:
        if isinstance(module, ModuleType):
            self._listener.on_import(module)

    def _install_hooks(self) -> None:
        self._has_run_user_code = True
        if self._has_hooks:
            return
        self._has_hooks = True
        _install_audit_hook()
        self._watch(_IMPORT_MODULE_CODE, _EVENTS.PY_RETURN)
        _cleanup.enter_context(_report_import_statements())

    def _watch(self, code: CodeType, events: int) -> None:
        previous_events = sys.monitoring.get_local_events(self._tool_id, code)
        if events & ~previous_events:
            sys.monitoring.set_local_events(self._tool_id, code, previous_events | events)
            _cleanup.callback(sys.monitoring.set_local_events, self._tool_id, code, previous_events)

    def _is_user_frame(self, frame: FrameType) -> bool:
        namespace = frame.f_globals
        origin = get_origin(namespace)
        if origin.is_library or frame in self._caller_frames:
            return False
        if origin is Origin.INSTALLED:
            return self._listener.uses_package(get_package_name(namespace))
        # Libraries generate code that has neither a file nor a module, as `namedtuple` does.
        has_module = "__file__" in namespace or find_module(namespace) is not None
        return has_module or self._listener.covers_code(frame.f_code)

    def _is_called_by_user(self, frame: FrameType) -> bool:
        """Return whether the user's code led to `frame`, with no other package in between."""
        for caller in _iterate_frames(frame):
            if caller.f_globals.get("__name__") in _IMPORT_SYSTEM:
                return False
            if self._is_user_frame(caller):
                return True
            if get_origin(caller.f_globals) in (Origin.TRUSTED, Origin.INSTALLED):
                return False
        return False

    def _is_below_user(
        self, frame: FrameType, barriers: Container[str] = (*_SOURCE_READERS, OWN_PACKAGE)
    ) -> bool:
        """Return whether the user's code led to `frame`, with no import or barrier in between."""
        for caller in _iterate_frames(frame):
            if self._is_user_frame(caller):
                return True
            is_import = caller.f_globals.get("__name__") in _IMPORT_SYSTEM
            if is_import or get_package_name(caller.f_globals) in barriers:
                return False
        return False

    def _is_user_file_access(self, frame: FrameType) -> bool:
        if self._is_below_user(frame, _SOURCE_READERS):
            return True
        # In a thread of `pool.map(np.load, paths)`, no frame is the user's.
        if not self._has_hooks or threading.current_thread() in self._earlier_threads:
            return False
        packages = {get_package_name(caller.f_globals) for caller in _iterate_frames(frame)}
        return packages.isdisjoint((*_SOURCE_READERS, OWN_PACKAGE, "importlib"))


def find_module(namespace: Mapping[str, object]) -> ModuleType | None:
    """Return the imported module whose globals are `namespace`, if there is one."""
    module = sys.modules.get(str(namespace.get("__name__")))
    return module if getattr(module, "__dict__", None) is namespace else None


def _is_suspended() -> bool:
    return getattr(_thread_state, "is_suspended", False)


def _iterate_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _to_path(value: object) -> Path | None:
    return Path(os.fsdecode(value)) if isinstance(value, str | bytes | os.PathLike) else None


@cache
def _acquire_tool_id() -> int | None:
    for tool_id in _UNRESERVED_TOOL_IDS:
        if sys.monitoring.get_tool(tool_id) is None:
            sys.monitoring.use_tool_id(tool_id, OWN_PACKAGE)
            sys.monitoring.register_callback(tool_id, _EVENTS.PY_START, _on_start)
            sys.monitoring.register_callback(tool_id, _EVENTS.PY_RETURN, _on_return)
            sys.monitoring.register_callback(tool_id, _EVENTS.CALL, _on_call)
            return tool_id
    return None


@cache  # an audit hook cannot be removed
def _install_audit_hook() -> None:
    sys.addaudithook(_on_audit_event)


def _on_start(code: CodeType, offset: int) -> object:
    if _is_suspended():
        return None
    frame = sys._getframe(1)
    with suspend_tracing():
        for tracer in list(_tracers):
            tracer.handle_start(frame)
    return None if code is _GET_VARIABLE_CODE else sys.monitoring.DISABLE


def _on_return(code: CodeType, offset: int, result: object) -> None:
    if _is_suspended():
        return
    frame = sys._getframe(1)
    with suspend_tracing():
        for tracer in list(_tracers):
            tracer.handle_return(frame, result)


def _on_call(code: CodeType, offset: int, function: object, first_argument: object) -> object:
    if _is_suspended():
        return None
    if not isinstance(first_argument, str | os.PathLike):
        return sys.monitoring.DISABLE
    module = sys.modules.get(str(getattr(function, "__module__", None)))
    if module is None or get_origin(vars(module)) is not Origin.INSTALLED:
        return sys.monitoring.DISABLE
    if os.path.isfile(first_argument):  # noqa: PTH113 (before 3.14, Path raises for a long text)
        with suspend_tracing():
            for tracer in list(_tracers):
                tracer.handle_path_argument(Path(first_argument))
    return None


def _on_audit_event(event: str, arguments: tuple[object, ...]) -> None:
    if event not in _AUDIT_EVENTS or not _tracers or _is_suspended():
        return
    frame = sys._getframe().f_back
    if frame is None:
        return
    with suspend_tracing():
        for tracer in list(_tracers):
            tracer.handle_audit_event(frame, event, arguments)


@contextmanager
def _report_import_statements() -> Iterator[None]:
    """Wrap `__import__`, as the import of a module that is loaded already raises no event."""
    original_import = builtins.__import__

    def import_and_report(
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        module = original_import(name, globals, locals, fromlist, level)
        if _is_suspended():
            return module
        with suspend_tracing():
            # `from a import b` needs only the submodule a.b, if there is one.
            names = [f"{getattr(module, '__name__', name)}.{item}" for item in fromlist or ()]
            modules = [sys.modules.get(full_name, module) for full_name in names]
            if not fromlist:  # for `import a.b` the result is `a`
                modules = [module, sys.modules.get(name, module)]
            for tracer in list(_tracers):
                tracer.handle_import(sys._getframe(1), modules)
        return module

    builtins.__import__ = import_and_report
    try:
        yield
    finally:
        builtins.__import__ = original_import
