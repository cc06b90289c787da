"""What runner.py loads only on demand: plots, rich values, awaiting and tracebacks."""

from __future__ import annotations

import functools
import importlib.machinery
import io
import itertools
import linecache
import os
import sys
import traceback
import warnings
from typing import Any

FIGURES_MAX = 50  # A loop that draws an animation should not pay for each frame twice.
FIGURE_BYTES_MAX = 250 * 1024
DOTS_PER_INCH = 100
SIDE_PIXELS_MAX = 1600

numbers = itertools.count(1)
figures_seen = 0
loop: Any = None


def save(number: int, suffix: str, data: bytes) -> str:
    folder = os.environ["CUBBY_ARTIFACTS"]
    os.makedirs(folder, exist_ok=True)
    path = f"{folder}/plot-{number:04}.{suffix}"
    with open(path, "wb") as file:
        file.write(data)
    return path


def render(figure: Any) -> bytes:
    dpi = min(DOTS_PER_INCH, SIDE_PIXELS_MAX / max(figure.get_size_inches()))
    for scale in 1, 0.7, 0.5, 0.35:
        png = io.BytesIO()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            figure.savefig(png, format="png", dpi=dpi * scale, bbox_inches="tight")
        if png.tell() <= FIGURE_BYTES_MAX:
            break
    return png.getvalue()


def capture(figure: Any) -> None:
    """Saves a figure, under the number that it got when it was made."""
    global figures_seen
    if not (figure.axes or figure.images or figure.texts or figure.artists):
        return
    number = vars(figure).pop("_cubby_number", None) or next(numbers)
    figures_seen += 1
    if figures_seen == FIGURES_MAX + 1:
        print(f"Only the first {FIGURES_MAX} figures of a call are saved.", file=sys.stderr)
    if figures_seen <= FIGURES_MAX:
        try:
            save(number, "png", render(figure))
        except Exception as error:
            print(f"A figure could not be drawn: {error!r}", file=sys.stderr)


def open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.get_all_fig_managers() if helpers else []
    return [manager.canvas.figure for manager in managers]


def close_figures() -> None:
    if open_figures():
        sys.modules["matplotlib.pyplot"].close("all")


def patch_pyplot(pyplot: Any) -> None:
    """A figure is captured at its last moment: when it is shown, closed or cleared."""
    make, close, clear = pyplot.figure, pyplot.close, pyplot.Figure.clear

    @functools.wraps(make)
    def numbered_figure(*args: Any, **options: Any) -> Any:
        figure = make(*args, **options)
        if "_cubby_number" not in vars(figure):
            figure._cubby_number = next(numbers)
        return figure

    @functools.wraps(close)
    def capture_and_close(*args: Any, **options: Any) -> None:
        before = open_figures()
        close(*args, **options)
        for figure in before:
            if figure not in open_figures():
                capture(figure)

    @functools.wraps(clear)
    def capture_and_clear(figure: Any, *args: Any, **options: Any) -> None:
        if figure in open_figures():
            capture(figure)
        clear(figure, *args, **options)

    @functools.wraps(pyplot.show)
    def show(*_args: Any, **_options: Any) -> None:
        close_figures()

    pyplot.figure, pyplot.close, pyplot.show = numbered_figure, capture_and_close, show
    pyplot.Figure.clear = capture_and_clear
    pyplot.Figure.show = lambda figure, *_args, **_options: show_figure(figure)


def show_figure(figure: Any) -> None:
    if figure not in open_figures():  # An open one is captured when it closes.
        capture(figure)


def show_plotly(figure: Any, *_args: Any, **_options: Any) -> str:
    # With "cdn", the page links to plotly's megabytes of script instead of holding them.
    script = os.environ.get("CUBBY_PLOTLY_JS") or True
    page = sys.modules["plotly.io"].to_html(figure, include_plotlyjs=script)
    return save(next(numbers), "html", page.encode())


def patch_plotly(plotly_io: Any) -> None:
    def show(*args: Any, **options: Any) -> None:
        show_plotly(options.pop("fig", None) or args[0])

    plotly_io.show = show


def find_and_patch(name: str) -> Any:
    """The module's usual spec, with a loader that patches it afterwards."""
    path = sys.modules[name.rpartition(".")[0]].__path__
    spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
    if spec:
        load = spec.loader.exec_module

        def load_and_patch(module: Any) -> None:
            load(module)
            (patch_plotly if name == "plotly.io" else patch_pyplot)(module)

        spec.loader.exec_module = load_and_patch
    return spec


def display(value: Any) -> str:
    """The text of a value that also has a rich form, which is saved if the text says little."""
    if hasattr(value, "to_plotly_json") and hasattr(value, "to_html"):
        importlib.import_module("plotly.io")
        return f"<Plotly figure, saved as {show_plotly(value)}>"
    text = repr(value)
    if text.startswith("<Figure ") and hasattr(value, "savefig"):
        show_figure(value)
    elif text.startswith("<"):
        for kind in "png", "svg", "html":
            data = getattr(value, f"_repr_{kind}_", lambda: None)()
            if isinstance(data, (str, bytes)):
                save(next(numbers), kind, data.encode() if isinstance(data, str) else data)
                break
    return text


def finish_call() -> None:
    global figures_seen, numbers
    close_figures()
    figures_seen = 0
    numbers = itertools.count(1)


def print_error(error: BaseException, sources: dict[str, Any]) -> None:
    """Prints a traceback that starts at the user's code and has no frame of the runner's."""
    linecache.cache.update(sources)
    trace = traceback.TracebackException.from_exception(error)
    frames = itertools.dropwhile(lambda frame: frame.filename not in sources, trace.stack)
    trace.stack[:] = list(frames)
    link: Any = trace
    while link:
        link.stack[:] = [frame for frame in link.stack if frame.filename != "<cubby>"]
        link = link.__cause__ or link.__context__
    os.write(2, "".join(trace.format()).encode(errors="backslashreplace"))


def report(error: BaseException, sources: dict[str, Any]) -> int:
    """Tells what ended the code, as Python would, and returns the exit status."""
    if not isinstance(error, SystemExit):
        print_error(error, sources)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    if error.code is None or isinstance(error.code, int):
        return (error.code or 0) & 0xFF
    print(error.code, file=sys.stderr)
    return 1


def wait_for(coroutine: Any) -> Any:
    """Runs code that has a top-level await. Every call shares one event loop."""
    import asyncio
    global loop
    if not loop or loop.is_closed():
        loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        # After an interrupt, it must not resume in a later call.
        if not task.cancel() and not task.cancelled():
            task.exception()
