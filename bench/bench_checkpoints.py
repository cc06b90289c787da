"""Checkpoints, restores and forks with little and much data, and what layers cost afterwards."""

import itertools
import os
import statistics
import time
from pathlib import Path

from harness import BUBBLEWRAP, Action, Server, report, spawn

ROUNDS = int(os.environ.get("BENCH_ROUNDS", "40"))
RENAMES = ("import os, time; open('a', 'w').close(); began = time.perf_counter()\n"
           "for _ in range(500): os.rename('a', 'b'); os.rename('b', 'a')\n"
           "print((time.perf_counter() - began) * 1000)")


def timed(action: Action) -> float:
    """Milliseconds, after a pause that lets earlier teardowns finish."""
    time.sleep(0.02)
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def measure(server: Server, label: str, file_kib: int) -> None:
    """Each operation meets a running sandbox with changes. Its time includes the next command,
    which is when a stopped sandbox starts again."""
    box = server.call("sandbox_create")["sandbox_id"]
    server.call("sandbox_run", sandbox_id=box, wait_seconds=600,
                command=f"head -c {1024 * file_kib}K /dev/urandom | split -b {file_kib}K -a 3")
    os.sync()
    names = (f"c{number}" for number in itertools.count())
    forks: list[str] = []

    def use(which: str) -> None:
        server.call("sandbox_run", sandbox_id=which, args=["/bin/true"])

    def checkpoint() -> None:
        server.call("sandbox_checkpoint", sandbox_id=box, name=next(names))
        use(box)

    def restore() -> None:
        server.call("sandbox_restore", sandbox_id=box, name="c0")
        use(box)

    def fork() -> None:
        forks.append(server.call("sandbox_create", **{"from": box})["sandbox_id"])
        use(forks[-1])

    for action in (checkpoint, restore, fork):
        ours, theirs = [], []
        for _ in range(ROUNDS):
            server.call("sandbox_run", sandbox_id=box, command="date >> log")
            ours.append(timed(action))
            theirs.append(timed(spawn(BUBBLEWRAP)))
            while forks:
                server.call("sandbox_destroy", sandbox_id=forks.pop())
        report(f"{action.__name__} and a command, {label}", statistics.median(ours),
               "bubblewrap", statistics.median(theirs), "target 5x")
    server.call("sandbox_destroy", sandbox_id=box)


def measure_live(server: Server, label: str, file_kib: int) -> None:
    """With a job running. Only the first checkpoint has the data to copy."""
    box = server.call("sandbox_create")["sandbox_id"]
    server.call("sandbox_run", sandbox_id=box, wait_seconds=600,
                command=f"head -c {1024 * file_kib}K /dev/urandom | split -b {file_kib}K -a 3")
    server.call("sandbox_start", sandbox_id=box, args=["sleep", "3600"])
    os.sync()
    names = (f"c{number}" for number in itertools.count())

    def checkpoint() -> None:
        server.call("sandbox_checkpoint", sandbox_id=box, name=next(names))

    times = []
    for _ in range(ROUNDS):
        server.call("sandbox_run", sandbox_id=box, command="date >> log")
        times.append(timed(checkpoint))
    report(f"a later checkpoint while a job runs, {label}", statistics.median(times[1:]),
           "the first", times[0])
    server.call("sandbox_destroy", sandbox_id=box)


def measure_renames(server: Server) -> None:
    box = server.call("sandbox_create")["sandbox_id"]
    times = []
    for name in ("plain", "layered"):
        outcome = server.call("sandbox_run", sandbox_id=box, args=["python3", "-c", RENAMES])
        times.append(float(outcome["stdout"]))
        server.call("sandbox_checkpoint", sandbox_id=box, name=name)
    report("1,000 renames after a checkpoint", times[1], "before it", times[0])


def run(scratch: Path) -> None:
    with Server() as server:
        measure(server, "1 MiB", 1)
        measure(server, "1 GiB", 1024)
        measure_live(server, "1 MiB", 1)
        measure_live(server, "1 GiB", 1024)
        measure_renames(server)
