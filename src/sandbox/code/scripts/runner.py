"""Runs the Python that arrives on descriptor 3, as guest/interpreter.h describes.

This is compiled at every start, so it is short and imports only what is built in.
"""

import _ast
import _signal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VALUE_MAX = 64 * 1024 + 1
CO_COROUTINE = 0x80
TOP_LEVEL_AWAIT = getattr(_ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)


class Runner:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.live = os.environ.pop("CUBBY_LIVE", None)
        self.plots_source = os.environ.pop("CUBBY_PLOTS")
        self.plots: "dict[str, Any]" = {}
        self.sources: "dict[str, Any]" = {}
        self.running = False
        self.names = vars(sys.modules["__main__"])
        del self.names["os"]

    def load_plots(self) -> "dict[str, Any]":
        if not self.plots:
            # A token.py in the workspace must not stand in for Python's own.
            usual, sys.path = sys.path, [path for path in sys.path if path]
            names: "dict[str, Any]" = {}
            try:
                exec(compile(self.plots_source, "<cubby>", "exec"), names)
            finally:
                sys.path = usual
            self.plots = names
        return self.plots

    def find_spec(self, name: str, *_: object) -> "Any":
        """As an import hook: plot support loads only when a plotting library does."""
        if name in ("matplotlib.pyplot", "plotly.io"):
            return self.load_plots()["find_and_patch"](name)
        return None

    def on_interrupt(self, *_: object) -> None:
        if self.running:
            raise KeyboardInterrupt

    def evaluate(self, code: "Any") -> "Any":
        result = eval(code, self.names)
        return self.load_plots()["wait_for"](result) if code.co_flags & CO_COROUTINE else result

    def execute(self, source: str) -> "Any":
        name = f"<code-{len(self.sources) + 1}>"
        self.sources[name] = entry = (len(source), None, source.splitlines(True), name)
        if "linecache" in sys.modules:
            sys.modules["linecache"].cache[name] = entry
        tree: "Any" = compile(source, name, "exec", _ast.PyCF_ONLY_AST | TOP_LEVEL_AWAIT)
        last = None
        if tree.body and isinstance(tree.body[-1], _ast.Expr):
            last = compile(_ast.Expression(tree.body.pop().value), name, "eval", TOP_LEVEL_AWAIT)
        self.evaluate(compile(tree, name, "exec", TOP_LEVEL_AWAIT))
        return self.evaluate(last) if last else None

    def describe(self, value: object) -> bytes:
        if value is None:
            return b""
        rich = any(hasattr(type(value), f"_repr_{kind}_") for kind in ("html", "svg", "png"))
        text: str = self.load_plots()["display"](value) if rich else repr(value)
        return text[:VALUE_MAX].encode(errors="backslashreplace")[:VALUE_MAX]

    def call(self, source: str) -> "tuple[int, bytes]":
        try:
            try:
                self.running = True
                return 0, self.describe(self.execute(source))
            finally:
                self.running = False
        except BaseException as error:
            return self.load_plots()["report"](error, self.sources), b""
        finally:
            if self.plots and os.getpid() == self.pid:
                self.plots["finish_call"]()

    def serve(self) -> int:
        os.set_inheritable(3, False)
        os.environ.setdefault("MPLBACKEND", "Agg")
        sys.meta_path.insert(0, self)
        _signal.signal(_signal.SIGINT, self.on_interrupt)
        requests, replies = open(3, "rb", closefd=False), open(3, "wb", closefd=False)
        replies.write(b"ready %d\n" % self.pid)
        replies.flush()
        for header in requests:
            size, os.environ["CUBBY_ARTIFACTS"] = header.decode().split()
            if self.sources:
                notice_installs()
            status, value = self.call(requests.read(int(size)).decode())
            flush_output(bool(self.live))
            if os.getpid() != self.pid:  # The code forked, and this is the child.
                os._exit(status)
            replies.write(b"value %d\n%bdone %d\n" % (len(value), value, status))
            replies.flush()
            if not self.live:
                return status
        return 1


def notice_installs() -> None:
    """Python lists folders once, and skips the user's if it is absent at the start."""
    site = sys.modules.get("site")
    if site and site.ENABLE_USER_SITE and site.USER_SITE not in sys.path:
        if os.path.isdir(site.USER_SITE):
            system = [path for path in sys.path if path.endswith("-packages")]
            sys.path.insert(sys.path.index(system[0]) if system else len(sys.path), site.USER_SITE)
            site.addsitedir(site.USER_SITE)
    for finder in sys.path_importer_cache.values():
        getattr(finder, "invalidate_caches", int)()


def flush_output(live: bool) -> None:
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            continue  # The code closed or replaced it.
    # With PYTHONUNBUFFERED, which images get by default, C's streams hold nothing back.
    if live and not os.environ.get("PYTHONUNBUFFERED"):
        import ctypes
        ctypes.CDLL(None).fflush(None)


sys.exit(Runner().serve())
