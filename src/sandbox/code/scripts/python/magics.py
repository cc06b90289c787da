"""A notebook's shell escapes and magics, for code that is not plain Python."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import importlib.util
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
import time
import timeit
from typing import Any

runner: Any = globals()["runner"]
LINE = re.compile(r"(\s*)((?:[\w.]+\s*,\s*)*[\w.]+\s*=\s*)?(?:!(.*)|%(\w+)[ \t]*(.*))")
CELL = re.compile(r"(\s*)%%(\w+)[ \t]*(.*)\n?([\s\S]*)")
VARIABLE = re.compile(r"\$\$|\{\{|\}\}|(?<!\$)\{([^{}]+)\}|\$([^\W\d]\w*)")
SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
# These set up what a call has anyway.
NEEDLESS = "matplotlib", "config", "load_ext", "reload_ext", "autoreload", "aimport", "colors"


def has_ipython() -> bool:
    return importlib.util.find_spec("IPython") is not None


def translate(line: str) -> str | None:
    match = LINE.fullmatch(line.rstrip())
    if not match:
        return None
    indent, target, command, magic, rest = match.groups()
    call = (f"run_line_magic({magic!r}, {rest!r})" if command is None
            else f"{'getoutput' if target else 'system'}({command!r})")
    return f"{indent}{target or ''}get_ipython().{call}"


def parse_without_ipython(source: str, name: str) -> Any:
    """Only a line at which Python's parser stops is rewritten, so strings stay as they are."""
    cell = CELL.fullmatch(source)
    if cell:
        return runner.parse(f"get_ipython().run_cell_magic{cell.groups()[1:]!r}", name)
    lines = source.split("\n")
    while True:
        try:
            return runner.parse("\n".join(lines), name)
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
            while LINE.match(lines[at]) and lines[at].endswith("\\") and at + 1 < len(lines):
                lines[at] = lines[at][:-1] + lines.pop(at + 1)
            translated = translate(lines[at])
            if not translated:
                raise
            lines[at] = translated


def parse(source: str, name: str) -> Any:
    # Without a magic, the error that Python gives for the code as it is says most.
    if not any(map(LINE.match, source.replace("%%", "%").split("\n"))):
        return runner.parse(source, name)
    vars(builtins)["get_ipython"] = lambda: shell
    if not has_ipython():
        return parse_without_ipython(source, name)
    transforms = importlib.import_module("IPython.core.inputtransformer2")
    return runner.parse(transforms.TransformerManager().transform_cell(source), name)


def run(source: str, line: int = 1) -> Any:
    return runner.execute("\n" * (line - 1) + source, list(runner.sources)[-1])


class Shell:
    """What get_ipython() gives. Any magic that it lacks goes to IPython's own, if that is there."""

    ipython: Any = None
    output: int | None = None

    def expand(self, command: str, frame: Any) -> str:
        def value_of(match: Any) -> str:
            if not match.lastindex:
                return str(match[0][0])
            try:
                return str(eval(match[1] or match[2], frame.f_globals, frame.f_locals))
            except Exception:
                return str(match[0])  # It is the shell's.

        return VARIABLE.sub(value_of, command)

    def spawn(self, words: list[str], **options: Any) -> Any:
        sys.stdout.flush()
        options = {"stdout": self.output, "stderr": self.output, **options}
        done = subprocess.run(words, text=True, errors="replace", **options)
        runner.names["_exit_code"] = done.returncode
        runner.part("installs").notice()
        return done

    def system(self, command: str) -> None:
        self.spawn([SHELL, "-c", self.expand(command, sys._getframe(1))])

    def getoutput(self, command: str) -> list[str]:
        done = self.spawn([SHELL, "-c", self.expand(command, sys._getframe(1))],
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return list(done.stdout.splitlines())

    def run_line_magic(self, name: str, line: str) -> Any:
        if name in NEEDLESS:
            return None
        if name in ("time", "timeit"):
            return self.run_cell_magic(name, "", line, 1)
        if name in ("pip", "ls", "cat", "cp", "mv", "rm", "mkdir"):
            program = f"{shlex.quote(sys.executable)} -m pip" if name == "pip" else name
            self.spawn([SHELL, "-c", f"{program} {self.expand(line, sys._getframe(1))}"])
        elif name == "cd":
            place = "".join(shlex.split(self.expand(line, sys._getframe(1)))[-1:])
            os.chdir(os.path.expanduser(place or "~"))
            print(os.getcwd())
        elif name == "pwd":
            return os.getcwd()
        elif name == "env":
            setting = self.expand(line, sys._getframe(1))
            key, _, value = setting.partition("=" if "=" in setting else " ")
            if not value:
                return os.environ[key] if key else dict(os.environ)
            os.environ[key.strip()] = value.strip()
        elif name == "run":
            sys.argv = shlex.split(line)
            runner.names.update(runpy.run_path(sys.argv[0], run_name="__main__"))
        else:
            return self.real(f"%{name}").run_line_magic(name, line)
        return None

    def run_cell_magic(self, name: str, line: str, cell: str, first_line: int = 2) -> Any:
        if name == "time":
            began, used = time.perf_counter(), time.process_time()
            value = run(cell, first_line)
            print(f"CPU times: total: {time.process_time() - used:.3g} s\n"
                  f"Wall time: {time.perf_counter() - began:.3g} s")
            return value
        if name == "timeit":
            statement = re.sub(r"^(\s*-[nr]\s*\d+)+\s*", "", cell)
            loops, seconds = timeit.Timer(statement, globals=runner.names).autorange()
            print(f"{seconds / loops:.3g} s per loop ({loops} loops)")
        elif name in ("bash", "sh"):
            self.spawn([name, "-c", cell]).check_returncode()
        elif name == "writefile":
            *flags, path = shlex.split(line)
            with open(os.path.expanduser(path), "a" if flags else "w", encoding="utf-8") as file:
                file.write(cell if cell.endswith("\n") else cell + "\n")
            print(f"{'Appending to' if flags else 'Writing'} {path}")
        elif name == "capture" and not line.strip():
            self.silently(cell, first_line)
        else:
            return self.real(f"%%{name}").run_cell_magic(name, line, cell)
        return None

    def silently(self, cell: str, first_line: int) -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            self.output = subprocess.DEVNULL
            try:
                run(cell, first_line)
            finally:
                self.output = None

    def real(self, magic: str) -> Any:
        if not has_ipython():
            raise NotImplementedError(f'{magic} needs IPython; give libraries: ["ipython"]')
        if not self.ipython:
            interactive = importlib.import_module("IPython.core.interactiveshell")
            config = importlib.import_module("traitlets.config").Config(
                {"HistoryManager": {"enabled": False}})
            hooks = sys.excepthook, sys.displayhook
            self.ipython = interactive.InteractiveShell(
                config=config, colors="NoColor", user_module=sys.modules["__main__"])
            sys.excepthook, sys.displayhook = hooks
            runner.names.pop("get_ipython", None)
        return self.ipython


shell = Shell()
