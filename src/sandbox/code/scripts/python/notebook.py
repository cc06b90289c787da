"""Runs each call as a notebook's cell, whose results are data: see `notebook` in code/run.h."""

from __future__ import annotations

import base64
import contextlib
import json
import os
from typing import Any

runner: Any = globals()["runner"]
live, display, report = (runner.part(name) for name in ("live", "display", "report"))
FORMS = {**display.FORMS, "pdf": "application/pdf", "json": "application/json",
         "javascript": "application/javascript"}
JSON_BYTES_MAX, CELLS_MAX = 200_000, 100_000  # Within what the host parses.
is_quiet = False  # The cell ends with a semicolon.


def record(**fields: Any) -> None:
    line = json.dumps(fields, default=str, ensure_ascii=False)
    os.makedirs(runner.folder, exist_ok=True)
    with open(f"{runner.folder}/results.jsonl", "a", encoding="utf-8", errors="replace") as file:
        file.write(f"{line}\n")


def encode(kind: str, data: Any) -> Any:
    if not isinstance(data, bytes):
        return data
    return base64.b64encode(data).decode() if kind in ("png", "jpeg", "pdf") else data.decode()


def read_integer(digits: str) -> int | float:
    return int(digits) if abs(int(digits)) < 2 ** 63 else float(digits)


def forms_of(value: Any) -> dict[str, Any]:
    forms: dict[str, Any] = {}
    with display.drawing():
        forms.update((kind, encode(kind, data)) for kind, data in display.rich_forms(value, FORMS))
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        if isinstance(value, (dict, list)):
            text = json.dumps(value, allow_nan=False)
            if len(text) <= JSON_BYTES_MAX:
                forms["json"] = json.loads(text, parse_int=read_integer)

    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if display.is_a(value, "pandas", "DataFrame") and value.size <= CELLS_MAX:
            forms["data"] = {str(name): json.loads(
                column.to_json(orient="values", date_format="iso", double_precision=15))
                for name, column in value.items()}
    return forms


def show(value: Any, is_main: bool = False) -> None:
    if display.is_a(value, "matplotlib.figure", "Figure"):
        runner.part("plots").show_figure(value)
    else:
        record(type="result", is_main_result=is_main,
               text=value if isinstance(value, str) else repr(value), **forms_of(value))


def show_all(*values: Any, **_options: Any) -> None:
    for value in values:
        show(value)


def show_last(value: Any) -> bytes:
    if value is not None and not is_quiet:
        show(value, True)
    return b""


def show_figure(suffix: str, data: bytes, _number: int | None = None) -> str:
    record(type="result", is_main_result=False, text="<Figure>", **{suffix: encode(suffix, data)})
    return ""


def show_error(error: BaseException, trace: str) -> None:
    record(type="error", name=type(error).__name__, value=str(error), traceback=trace)


def unindent(source: str) -> str:
    """As IPython does, by as much as the first line has."""
    lines = source.split("\n")
    first = next((line for line in lines if line.strip()), "")
    indent = first[:len(first) - len(first.lstrip(" \t"))]
    return "\n".join(line[len(indent):] if line.startswith(indent) else line for line in lines)


def adapt(module: Any) -> None:
    """A picture that the code saves to a file is a result too."""
    adapt_as_usual(module)
    if module.__name__ == "PIL.Image":
        save = module.Image.save

        def save_and_show(image: Any, file: Any, *args: Any, **options: Any) -> None:
            save(image, file, *args, **options)
            if isinstance(file, (str, os.PathLike)) and live.is_called_by_code():
                show(image)

        module.Image.save = save_and_show


def call(cell: str) -> tuple[int, bytes]:
    global is_quiet
    line, _, source = cell.partition("\n")
    source = unindent(source)
    variables = dict(item.split("=", 1) for item in json.loads(line))
    before = {name: os.environ.get(name) for name in variables}
    is_quiet = source.rstrip().endswith(";")
    os.environ.update(variables)
    result: tuple[int, bytes] = live.call(source)
    for name, value in before.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    with contextlib.suppress(OSError):
        os.unlink(f"{runner.workspace}/{os.path.basename(runner.folder)}.py")
    return result


runner.describe = show_last
adapt_as_usual, display.adapt = display.adapt, adapt
display.display, display.save = show_all, show_figure
report.show_error = show_error
