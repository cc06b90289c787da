"""Makes each call of a live interpreter begin and end as a script does, but for its variables."""

from __future__ import annotations

import _signal
import atexit
import builtins
import io
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

runner: Any = globals()["runner"]
STREAMS = "stdin", "stdout", "stderr"
STANDARD = os.path.dirname(os.__file__)
POLL_SECONDS = 0.002
SERVING_SECONDS = 0.05  # A thread that waits for clients this long is in the background.
RECENT_NS = 50_000_000  # A file this new could change again and keep its time.

descriptors = [os.dup(fd) for fd in range(3)]
streams = [getattr(sys, name) for name in STREAMS]
settings = [{"encoding": stream.encoding, "errors": stream.errors, "newline": "\n",
             "line_buffering": stream.line_buffering, "write_through": stream.write_through}
            for stream in streams]
signals = {number: _signal.getsignal(number) for number in _signal.valid_signals()}
usual_builtins = dict(vars(builtins))
wrappers: dict[int, Any] = {}  # Of the standard streams. To free one would close its stream.
handlers: list[tuple[Any, Any, Any]] = []  # What this call has registered with atexit.
stamps: dict[str, tuple[Any, ...]] = {}  # Of the user's own modules, as they were imported.
hidden: dict[str, Any] = {}  # Names that this call does not see.
modules_seen = len(sys.modules)
first_uses: set[str] = set()
abandoned: list[Any] = []  # Workers that an interrupt left running.
register, unregister = atexit.register, atexit.unregister
Loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
path_stats = Loader.path_stats


def is_called_by_code() -> bool:
    return sys._getframe(2).f_globals is runner.names


# Modules that the code has rewritten


def stamp(path: str, contents: bool | None = None) -> tuple[Any, ...]:
    try:
        found = os.stat(path)
        if contents is None:
            contents = time.time_ns() - found.st_ctime_ns < RECENT_NS
        with open(path, "rb") as file:
            return contents, found.st_ctime_ns, found.st_size, contents and file.read()
    except OSError:
        return (False,)


def is_users(path: Any) -> bool:
    return isinstance(path, str) and "-packages/" not in path and not path.startswith(STANDARD)


def facts_of(module: Any) -> Any:
    return object.__getattribute__(module, "__dict__") if type(module) is type(sys) else {}


def stamp_and_stat(loader: Any, path: str) -> Any:
    if is_users(path):
        stamps[path] = stamp(path)
    return path_stats(loader, path)


def stamp_the_rest() -> None:
    """Those that came by another loader, such as pytest's."""
    global modules_seen
    for module in list(sys.modules.values()) if len(sys.modules) != modules_seen else []:
        path = facts_of(module).get("__file__")
        if module is not sys.modules["__main__"] and is_users(path) and path.endswith(".py"):
            stamps[path] = stamps.get(path) or stamp(path)
    modules_seen = len(sys.modules)


def forget_rewritten(source: str) -> None:
    """If one has changed, all are imported afresh, since any may have taken names from it. Code
    that names a module's file may be about to change it."""
    global modules_seen
    changed = [path for path, old in stamps.items()
               if os.path.basename(path) in source or stamp(path, old[0]) != old]
    if not changed:
        return
    reloads = "reload(" in source  # That needs the module to be there.
    for name, module in list(sys.modules.items()):
        facts = facts_of(module)
        # Compiled files are dated by the second.
        if facts.get("__file__") in changed and os.access(facts.get("__cached__") or "", os.W_OK):
            os.unlink(facts["__cached__"])
        if facts.get("__file__") in stamps and not reloads:
            del sys.modules[name]
            parent, _, child = name.rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
    if not reloads:
        stamps.clear()
        modules_seen = 0


# Names that an earlier call left, and that this one cannot mean


def hide_stale_names(source: str) -> None:
    """After `list = []`, to call list() means Python's. New test cases run without the old."""
    for name in runner.names.keys() & usual_builtins.keys():
        if not callable(runner.names[name]) and f"{name}(" in source:
            import re
            if re.search(rf"(?<![\w.]){name}\(", source):
                hidden[name] = runner.names.pop(name)
    case = getattr(sys.modules.get("unittest"), "TestCase", None)
    if case and "TestCase" in source:
        for name, value in list(runner.names.items()):
            if isinstance(value, type) and issubclass(value, case) and name not in source:
                hidden[name] = runner.names.pop(name)


# What a process can do only once


def allow_again(module: Any, name: str) -> None:
    """The code's first use of it in each call overrides an earlier call's."""
    if not module or name in vars(module).setdefault("_cubby_forced", []):
        return
    module._cubby_forced.append(name)
    original = getattr(module, name)

    def forced(*args: Any, **options: Any) -> Any:
        if is_called_by_code() and name not in first_uses and len(args) < 2:
            first_uses.add(name)
            options["force"] = True
            if name == "basicConfig":
                options.setdefault("level", module.WARNING)
        return original(*args, **options)

    setattr(module, name, forced)


def begin(source: str) -> None:
    first_uses.clear()
    hide_stale_names(source)
    filters = [] if sys.warnoptions else getattr(sys.modules.get("warnings"), "filters", [])
    filters[:] = [one for one in filters if one[:3] != ("error", None, Warning)]
    runner.names.pop("__warningregistry__", None)
    forget_rewritten(source)
    runner.part("installs").notice()
    allow_again(sys.modules.get("logging"), "basicConfig")
    allow_again(sys.modules.get("multiprocessing"), "set_start_method")
    # asyncio.run() leaves a mark that makes get_event_loop() fail.
    policy = getattr(sys.modules.get("asyncio.events"), "_event_loop_policy", None)
    local: Any = getattr(policy, "_local", None)
    if local and (not local._loop or local._loop.is_closed()):
        local._loop, local._set_called = None, False


# Pending work


def register_for_call(function: Any, /, *args: Any, **options: Any) -> Any:
    if not is_called_by_code():
        return register(function, *args, **options)
    handlers.append((function, args, options))
    return function


def unregister_anywhere(function: Any) -> None:
    handlers[:] = [handler for handler in handlers if handler[0] != function]
    unregister(function)


def workers() -> list[Any]:
    """The threads and processes that Python would wait for at its exit."""
    threading = sys.modules.get("threading")
    processes = sys.modules.get("multiprocessing.process")
    found = (threading.enumerate() if threading else []) + (
        processes.active_children() if processes else [])
    main = threading and threading.main_thread()
    return [worker for worker in found if not worker.daemon and worker is not main]


def classify(worker: Any, earlier: list[Any], everyone: list[Any]) -> str:
    """Says "busy", "serving" or "idle". A pool stays for later calls once its work is done."""
    if hasattr(worker, "pending_work_items"):
        return "busy" if worker.pending_work_items and worker not in abandoned else "idle"
    if hasattr(worker, "pid"):
        pooled = any(worker.pid in getattr(other, "processes", ()) for other in everyone)
        return "idle" if pooled or worker in earlier or "Manager-" in worker.name else "busy"
    frame = top = sys._current_frames().get(worker.ident)
    calls = []
    while frame:
        calls.append(frame.f_code.co_name)
        frame = frame.f_back
    if top and calls[0] == "_worker" and "work_queue" in top.f_locals:
        return "idle" if top.f_locals["work_queue"].empty() else "busy"
    if worker in earlier and ("_worker" not in calls or worker in abandoned):
        return "idle"
    loops = "run_forever" in calls and "run_until_complete" not in calls
    return "serving" if loops or "serve_forever" in calls or "accept" in calls else "busy"


def wait_for_work(earlier: list[Any]) -> None:
    busy_at = time.monotonic()
    while True:
        everyone = workers()
        states = {classify(worker, earlier, everyone) for worker in everyone}
        if "busy" in states:
            busy_at = time.monotonic()
        elif "serving" not in states or time.monotonic() - busy_at > SERVING_SECONDS:
            return
        time.sleep(POLL_SECONDS)


def run_handlers() -> None:
    while handlers:
        function, args, options = handlers.pop()
        try:
            function(*args, **options)
        except (Exception, SystemExit) as error:
            runner.part("report").report(error)


# Streams and signals


def flush_and_keep(stream: Any) -> None:
    try:
        stream.flush()
        if stream.fileno() <= 2:
            wrappers[id(stream)] = stream
    except Exception:
        pass  # The code closed it, or it is no stream.


def restore_streams() -> None:
    for reference in getattr(sys.modules.get("logging"), "_handlerList", []):
        flush_and_keep(reference())
    files = [value for value in list(runner.names.values()) if type(value).__module__ == "_io"]
    for stream in [getattr(sys, name, None) for name in STREAMS[1:]] + streams[1:] + files:
        flush_and_keep(stream)
    # With PYTHONUNBUFFERED, which images get by default, C's streams hold nothing back.
    if not os.environ.get("PYTHONUNBUFFERED"):
        import ctypes
        ctypes.CDLL(None).fflush(None)
    for fd, name in enumerate(STREAMS):
        os.dup2(descriptors[fd], fd)
        try:
            vars(streams[fd]).pop("write", None)
            streams[fd].flush()
            if fd:
                streams[fd].reconfigure(**settings[fd])
        except (OSError, ValueError):
            raw: Any = open(fd, "wb" if fd else "rb", 0 if fd else -1, closefd=False)
            streams[fd] = io.TextIOWrapper(raw, **settings[fd])
        setattr(sys, name, streams[fd])
        setattr(sys, f"__{name}__", streams[fd])


def restore_signals() -> None:
    """A library's handlers stay, since its state does."""
    _signal.setitimer(_signal.ITIMER_REAL, 0)
    for number, usual in signals.items():
        handler = _signal.getsignal(number)
        if number != _signal.SIGINT and handler != usual and usual is not None:
            if getattr(handler, "__globals__", runner.names) is runner.names:
                _signal.signal(number, usual)


def ignore(*_: object) -> None:
    """Unlike SIG_IGN, this is not inherited."""


def call(source: str) -> tuple[int, bytes]:
    status, value = 130, b""
    try:
        try:
            _signal.signal(_signal.SIGINT, _signal.default_int_handler)
            begin(source)
            earlier = workers()
            status, value = runner.call(source)
            if status != 130:
                wait_for_work(earlier)
            run_handlers()
        finally:
            _signal.signal(_signal.SIGINT, ignore)
    except KeyboardInterrupt:
        _signal.signal(_signal.SIGINT, ignore)
        status = 130
    if status == 130:
        abandoned[:] = workers()
    handlers.clear()
    while hidden:
        runner.names.setdefault(*hidden.popitem())
    stamp_the_rest()
    vars(builtins).update(usual_builtins)
    restore_signals()
    restore_streams()
    sys.excepthook = sys.__excepthook__
    return status, value


_signal.signal(_signal.SIGINT, ignore)
vars(atexit).update(register=register_for_call, unregister=unregister_anywhere)
Loader.path_stats = stamp_and_stat
