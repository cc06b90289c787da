"""Captures each matplotlib figure at its last moment: when it is shown, closed or cleared."""

from __future__ import annotations

import functools
import io
import sys
import warnings
from typing import Any

runner: Any = globals()["runner"]
display = runner.part("display")
FIGURES_MAX = 50  # A loop that draws an animation should not pay for each frame twice.
DOTS_PER_INCH = 100

figures_seen = 0
last_shown: Any = None
unwritable: set[str] = set()  # Characters that no font has.


def render(figure: Any) -> bytes:
    dpi = min(DOTS_PER_INCH, display.SIDE_PIXELS_MAX / max(figure.get_size_inches()))
    for scale in display.SCALES:
        png = io.BytesIO()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            figure.savefig(png, format="png", dpi=dpi * scale, bbox_inches="tight")
        if png.tell() <= display.PICTURE_BYTES_MAX:
            break
    return png.getvalue()


def is_blank(figure: Any) -> bool:
    return not (figure.axes or figure.images or figure.texts or figure.artists)


def capture(figure: Any) -> None:
    """Saves a figure, under the number that it got when it was made."""
    global figures_seen
    if is_blank(figure):
        return
    figures_seen += 1
    if figures_seen == FIGURES_MAX + 1:
        display.warn(f"Only the first {FIGURES_MAX} figures of a call are saved.")
    if figures_seen <= FIGURES_MAX:
        with display.drawing():
            display.save("png", render(figure), vars(figure).pop("_cubby_number", None))


def open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.get_all_fig_managers() if helpers else []
    return [manager.canvas.figure for manager in managers]


def close_figures() -> None:
    global last_shown
    if open_figures():
        if not is_blank(sys.modules["matplotlib.pyplot"].gcf()):
            last_shown = sys.modules["matplotlib.pyplot"].gcf()
        sys.modules["matplotlib.pyplot"].close("all")


def show_figure(figure: Any) -> None:
    if figure not in open_figures():  # An open one is captured when it closes.
        capture(figure)


@functools.lru_cache(maxsize=None)
def characters_of(path: str) -> frozenset[str]:
    try:
        return frozenset(map(chr, sys.modules["matplotlib.ft2font"].FT2Font(path).get_charmap()))
    except (OSError, RuntimeError):
        return frozenset()


@functools.lru_cache(maxsize=None)
def find_family(character: str) -> str | None:
    fonts = sys.modules["matplotlib.font_manager"]
    known = {font.fname for font in fonts.fontManager.ttflist}
    # Its list of fonts is from its first run.
    for path in set(fonts.findSystemFonts()) - known:
        if character in characters_of(path):
            fonts.fontManager.addfont(path)
    having = (font.name for font in fonts.fontManager.ttflist
              if "Last Resort" not in font.name and character in characters_of(font.fname))
    return next(having, None)


def add_missing_fonts(text: Any) -> None:
    usual = sys.modules["matplotlib.font_manager"].findfont(text.get_fontproperties())
    missing = {one for one in text.get_text() if one.isprintable()} - characters_of(usual)
    families = text.get_fontfamily()
    for character in sorted(missing):
        family = find_family(character)
        if not family:
            unwritable.add(character)
        elif family not in families:
            # Before 3.6 it uses only the first.
            old = getattr(sys.modules["matplotlib"], "__version_info__", (3,))[:2] < (3, 6)
            families = [family, *families] if old else [*families, family]
            text.set_fontfamily(families)


def adapt_text(text_class: Any) -> None:
    lay_out = text_class._get_layout

    def lay_out_with_fonts(text: Any, *args: Any, **options: Any) -> Any:
        if not text.get_text().isascii():
            with display.drawing():
                add_missing_fonts(text)
        return lay_out(text, *args, **options)

    text_class._get_layout = lay_out_with_fonts


def adapt(pyplot: Any) -> None:
    make, close, clear, savefig = pyplot.figure, pyplot.close, pyplot.Figure.clear, pyplot.savefig

    @functools.wraps(make)
    def numbered_figure(*args: Any, **options: Any) -> Any:
        figure = make(*args, **options)
        if "_cubby_number" not in vars(figure):
            figure._cubby_number = next(display.numbers)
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

    @functools.wraps(savefig)
    def save_even_if_shown(*args: Any, **options: Any) -> Any:
        if last_shown and all(map(is_blank, open_figures())):
            return last_shown.savefig(*args, **options)
        return savefig(*args, **options)

    @functools.wraps(pyplot.show)
    def show(*_args: Any, **_options: Any) -> None:
        close_figures()

    pyplot.figure, pyplot.close, pyplot.show = numbered_figure, capture_and_close, show
    pyplot.savefig = save_even_if_shown
    pyplot.Figure.clear = capture_and_clear
    pyplot.Figure.show = lambda figure, *_args, **_options: show_figure(figure)
    with display.drawing():
        adapt_text(sys.modules["matplotlib.text"].Text)


def finish_call() -> None:
    global figures_seen
    close_figures()
    figures_seen = 0
    if unwritable:
        display.warn(f"No font here has {''.join(sorted(unwritable)[:20])}, so the figure shows "
                     "boxes. Install one, such as Debian's fonts-noto-cjk, or use other text.")
        unwritable.clear()
        find_family.cache_clear()
