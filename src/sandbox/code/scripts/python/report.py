"""How code ends: tracebacks, exit codes, and the event loop of a top-level await."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
from typing import Any

runner: Any = globals()["runner"]
CO_COROUTINE = 0x80
loop: Any = None


def write_error(text: str) -> None:
    """To sys.stderr, unless the code has pointed that where nobody will look."""
    try:
        if sys.stderr.fileno() in (1, 2):
            sys.stderr.write(text)
            return
    except (AttributeError, OSError, ValueError):
        pass
    os.write(2, text.encode(errors="backslashreplace"))


def show_error(_error: BaseException, trace: str) -> None:
    write_error(trace)


def print_error(error: BaseException) -> None:
    """Prints a traceback that starts at the user's code and has no frame of the runner's."""
    linecache.cache.update(runner.sources)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename not in runner.sources:
        frames = frames.tb_next
    error.__traceback__ = frames
    if sys.excepthook is not sys.__excepthook__:
        sys.excepthook(type(error), error, frames)
        return
    trace = traceback.TracebackException.from_exception(error)
    link: Any = trace
    while link:
        link.stack[:] = [frame for frame in link.stack if frame.filename != "<cubby>"]
        link = link.__cause__ or link.__context__
    show_error(error, "".join(trace.format()))


def report(error: BaseException) -> int:
    """Tells what ended the code, as Python would, and returns the exit status."""
    if isinstance(error, SystemExit) and (error.code is None or isinstance(error.code, int)):
        return (error.code or 0) & 0xFF
    try:
        if isinstance(error, SystemExit):
            write_error(f"{error.code}\n")
        else:
            print_error(error)
    except SystemExit as chosen:  # By the code's own sys.excepthook.
        return report(chosen)
    except Exception as failure:
        sys.__excepthook__(type(failure), failure, None)
    return 130 if isinstance(error, KeyboardInterrupt) else 1


async def evaluate(codes: list[Any]) -> Any:
    for code in codes:
        value = eval(code, runner.names)
        if code.co_flags & CO_COROUTINE:
            value = await value
    return value


def wait_for(codes: list[Any]) -> Any:
    """Runs code that has a top-level await. Every call shares one event loop."""
    import asyncio
    global loop
    if not loop or loop.is_closed():
        loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(evaluate(codes))
    try:
        return loop.run_until_complete(task)
    finally:
        # After an interrupt, it must not resume in a later call.
        if not task.cancel() and not task.cancelled():
            task.exception()
