"""Values that are more than text: pictures, pages and tables. They become the call's artifacts."""

from __future__ import annotations

import base64
import contextlib
import importlib
import io
import itertools
import os
import sys
from typing import Any, Iterator

runner: Any = globals()["runner"]
PICTURE_BYTES_MAX = 250 * 1024
SIDE_PIXELS_MAX = 1600
SCALES = 1, 0.7, 0.5, 0.35, 0.2
FORMS = {"png": "image/png", "jpeg": "image/jpeg", "svg": "image/svg+xml",
         "markdown": "text/markdown", "latex": "text/latex", "html": "text/html"}

numbers = itertools.count(1)


def warn(text: str) -> None:
    os.write(2, f"{text}\n".encode(errors="backslashreplace"))


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"A figure could not be drawn: {error!r}")


def save(suffix: str, data: bytes, number: int | None = None) -> str:
    os.makedirs(runner.folder, exist_ok=True)
    path = f"{runner.folder}/plot-{number or next(numbers):04}.{suffix}"
    with open(path, "wb") as file:
        file.write(data)
    return path


def show_image(image: Any, *_args: Any, **_options: Any) -> None:
    with drawing():
        smaller = image.convert("RGBA" if "A" in image.mode or image.mode == "P" else "RGB")
        side = min(max(image.size), SIDE_PIXELS_MAX)
        for scale in SCALES:
            png = io.BytesIO()
            smaller.thumbnail((max(int(side * scale), 1),) * 2)
            smaller.save(png, "PNG")
            if png.tell() <= PICTURE_BYTES_MAX:
                break
        save("png", png.getvalue())


def show_plotly(figure: Any) -> str:
    # With "cdn", the page links to plotly's megabytes of script instead of holding them.
    script = os.environ.get("CUBBY_PLOTLY_JS") or True
    page = importlib.import_module("plotly.io").to_html(figure, include_plotlyjs=script)
    return save("html", page.encode())


def is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def rich_forms(value: Any, forms: dict[str, str]) -> Iterator[tuple[str, Any]]:
    bundle = getattr(type(value), "_repr_mimebundle_", lambda *_: None)(value, None, None) or {}
    for kind, mime_type in forms.items():
        data = (bundle[0] if isinstance(bundle, tuple) else bundle).get(mime_type)
        data = data or getattr(type(value), f"_repr_{kind}_", lambda _: None)(value)
        data = data[0] if isinstance(data, tuple) else data
        if isinstance(data, (dict, list) if kind == "json" else (str, bytes)):
            yield kind, data


def show_rich_form(value: Any) -> str | None:
    """Returns it instead if it is text that can be read as it is."""
    kind, data = next(rich_forms(value, FORMS), ("", b""))
    if kind in ("markdown", "latex"):
        return str(data)
    if isinstance(data, str):
        data = base64.b64decode(data) if kind in ("png", "jpeg") else data.encode()
    if kind in ("png", "jpeg") and (kind == "jpeg" or len(data) > PICTURE_BYTES_MAX):
        with contextlib.suppress(ImportError):
            show_image(importlib.import_module("PIL.Image").open(io.BytesIO(data)))
            return None
    if kind:
        save(kind, data)
    return None


def describe(value: Any) -> str:
    """A value's text. If that says little, its rich form is shown too."""
    if is_a(value, "pandas", "DataFrame"):
        # As wide as in a notebook, and not cut to fit a terminal.
        with sys.modules["pandas"].option_context("display.max_columns", 20, "display.width", 400):
            return repr(value)
    with drawing():
        if hasattr(type(value), "to_plotly_json") and hasattr(value, "to_html"):
            return f"<Plotly figure, saved as {show_plotly(value)}>"
    text = repr(value)
    with drawing():
        if is_a(value, "matplotlib.figure", "Figure"):
            runner.part("plots").show_figure(value)
        elif is_a(value, "PIL.Image", "Image"):
            show_image(value)
        elif text.startswith("<") or hasattr(type(value), "_repr_mimebundle_"):
            return show_rich_form(value) or text
    return text


def display(*values: Any, **_options: Any) -> None:
    for value in values:
        print(describe(value))


def show_plotly_quietly(*args: Any, **options: Any) -> None:
    with drawing():
        show_plotly(args[0] if args else options["fig"])


def adapt(module: Any) -> None:
    if module.__name__ == "PIL.Image":
        module.Image.show = show_image
    elif module.__name__ == "plotly.io":
        module.show = show_plotly_quietly
    else:
        module.display = display


def finish_call() -> None:
    global numbers
    if "plots" in runner.parts:
        with drawing():
            runner.parts["plots"].finish_call()
    numbers = itertools.count(1)
