"""Runs the Python that arrives on descriptor 3, as guest/interpreter.h describes.

This is compiled at every start, so it is short and imports only what is built in. The files beside
it are its parts. Each is loaded when first needed, with this runner as its global `runner`.
"""

import _ast
import _signal
import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VALUE_MAX = 64 * 1024 + 1
CO_COROUTINE = 0x80
TOP_LEVEL_AWAIT = getattr(_ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
PART = "CUBBY_PART_"
# The part that adapts each of these, once the code has imported it.
ADAPTERS = {"matplotlib.pyplot": "plots", "plotly.io": "display", "PIL.Image": "display",
            "IPython.display": "display", "multiprocessing.spawn": "pools"}


class Runner:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.live = os.environ.pop("CUBBY_LIVE", None)
        self.texts = {name[len(PART):]: os.environ.pop(name)
                      for name in list(os.environ) if name.startswith(PART)}
        self.parts: "dict[str, Any]" = {}
        self.sources: "dict[str, Any]" = {}  # As linecache keeps them, oldest first.
        self.trees: "list[Any]" = []
        self.notebook = os.environ.pop("CUBBY_NOTEBOOK", None)
        if self.notebook:
            os.chdir(self.notebook)
        self.workspace = os.getcwd()

        self.folder = ""
        self.names = vars(sys.modules["__main__"])
        del self.names["os"]

    def part(self, name: str) -> "Any":
        if name not in self.parts:
            # A token.py in the workspace must not stand in for Python's own.
            usual = sys.path
            sys.path = [path for path in usual if path not in ("", self.workspace)]
            module = type(sys)(name)
            vars(module).update(runner=self, __builtins__=globals()["__builtins__"])
            try:
                exec(compile(self.texts[name], "<cubby>", "exec"), vars(module))
            finally:
                sys.path = usual
            self.parts[name] = module
        return self.parts[name]

    def find_spec(self, name: str, path: "Any" = None, *_: object) -> "Any":
        """As an import hook: the module's usual spec, with a loader that adapts it afterwards."""
        if name not in ADAPTERS and name != "linecache":
            return None
        spec: "Any" = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name, path)
        if spec:
            load = spec.loader.exec_module

            def load_and_adapt(module: "Any") -> None:
                load(module)
                if name in ADAPTERS:
                    self.part(ADAPTERS[name]).adapt(module)
                else:
                    module.cache.update(self.sources)

            spec.loader.exec_module = load_and_adapt
        return spec

    def give_name(self, source: str) -> str:
        """Code that may look for its own file has one while it runs."""
        name = f"<code-{len(self.sources) + 1}>"
        self.names.pop("__file__", None)
        if "__file__" in source or "argv" in source or "inspect" in source:
            name = self.names["__file__"] = f"{self.workspace}/{os.path.basename(self.folder)}.py"
            try:
                with open(name, "w", encoding="utf-8", newline="") as file:
                    file.write(source)
            except OSError:
                pass  # On a full disk, the code may be what frees some space.
        self.names.update(__name__="__main__", __doc__=None)
        sys.argv = [self.names.get("__file__", "main.py")]
        self.sources[name] = entry = (len(source), None, source.splitlines(True), name)
        if "linecache" in sys.modules:
            sys.modules["linecache"].cache[name] = entry
        return name

    def parse(self, source: str, name: str) -> "Any":
        return compile(source, name, "exec", _ast.PyCF_ONLY_AST | TOP_LEVEL_AWAIT)

    def execute(self, source: str, name: str) -> "Any":
        """Returns the value of the last expression."""
        try:
            tree = self.parse(source, name)
        except SyntaxError:
            tree = None
        tree = tree or self.part("magics").parse(source, name)
        self.trees.append(tree)
        body, last = tree.body, None
        if len(body) > 1 and isinstance(body[-1], _ast.Expr):
            last = compile(_ast.Expression(body[-1].value), name, "eval", TOP_LEVEL_AWAIT)
            tree = _ast.Module(body[:-1], [])
        elif len(body) == 1 and isinstance(body[0], _ast.Expr):
            tree = _ast.Expression(body[0].value)
        mode = "eval" if isinstance(tree, _ast.Expression) else "exec"
        first = compile(tree, name, mode, TOP_LEVEL_AWAIT)
        codes = [first, last] if last else [first]
        if any(code.co_flags & CO_COROUTINE for code in codes):
            return self.part("report").wait_for(codes)
        value = eval(first, self.names)
        return eval(last, self.names) if last else value

    def describe(self, value: object) -> bytes:
        if value is None:
            return b""
        try:
            plain = type(value).__module__ == "builtins"
            text: str = repr(value) if plain else self.part("display").describe(value)
        except Exception as error:
            text = f"<{type(value).__name__} whose repr() raised {type(error).__name__}>"
        return text[:VALUE_MAX].encode(errors="backslashreplace")[:VALUE_MAX]

    def call(self, source: str) -> "tuple[int, bytes]":
        try:
            _signal.signal(_signal.SIGINT, _signal.default_int_handler)
            return 0, self.describe(self.execute(source, self.give_name(source)))
        except BaseException as error:
            return self.part("report").report(error), b""
        finally:
            if "display" in self.parts and os.getpid() == self.pid:
                self.parts["display"].finish_call()

    def serve(self) -> int:
        os.set_inheritable(3, False)
        os.environ.setdefault("MPLBACKEND", "Agg")
        sys.meta_path.insert(0, self)
        sys.path.insert(0, self.workspace)
        vars(builtins)["display"] = lambda *values, **_: self.part("display").display(*values)
        live = self.part("notebook" if self.notebook else "live") if self.live else None
        requests = open(3, "rb", closefd=False)
        os.write(3, b"ready %d\n" % self.pid)
        for header in requests:
            size, self.folder = header.decode().split()
            os.environ["CUBBY_ARTIFACTS"] = self.folder
            source = requests.read(int(size)).decode().lstrip("\ufeff")
            status: int
            status, value = live.call(source) if live else self.call(source)
            if os.getpid() != self.pid:  # The code forked, and this is the child.
                return os._exit(status) if live else status
            try:
                with open(3, "wb", closefd=False) as replies:
                    replies.write(b"value %d\n%bdone %d\n" % (len(value), value, status))
            except OSError:
                return status  # The code closed every descriptor.
            if not live:
                self.names = {}  # Python frees the code's objects at its exit if nothing has them.
                return status
        return 1


sys.exit(Runner().serve())
