"""A server's start, the size of its tool list, an idle sandbox, and a thousand live ones."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from harness import BUBBLEWRAP, Server, medians, own_statuses, report, spawn

COUNT = 1000
SAMPLE = 25
IDLE_SECONDS = 5


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def measure_start() -> None:
    servers: list[Server] = []

    def start() -> None:
        servers.append(Server())
        servers[-1].request("tools/list", {})

    ours, _, theirs = medians([start, lambda: servers.pop().process.communicate(),
                               spawn(BUBBLEWRAP)], 100, pause=0.02)
    report("server start to tools/list", ours, "bubblewrap", theirs, "target 1x")
    with Server() as server:
        tools = server.request("tools/list", {})["tools"]
    size = sum(len(tool["name"]) + len(tool["description"].encode()) +
               len(json.dumps(tool["inputSchema"], separators=(",", ":")).encode())
               for tool in tools)
    print(f"{len(tools)} tools: {size} bytes of names, descriptions and schemas  target 17000")


def usage(server: Server) -> tuple[int, int]:
    """KiB of PSS, and nanoseconds on a CPU, of every process but the server."""
    pss = ran = 0
    for pid in own_statuses().keys() - {server.process.pid}:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        pss += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
        ran += int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
    return pss, ran


def report_idle(server: Server, count: int) -> None:
    time.sleep(3)
    _, before = usage(server)
    time.sleep(IDLE_SECONDS)
    pss, after = usage(server)
    print(f"{count} idle: {pss / count:.0f} KiB PSS each, "
          f"{(after - before) / 1e6:.2f} ms of CPU in {IDLE_SECONDS} s  target "
          f"{'1024 KiB, and ' if count > 1 else ''}no CPU")


def run(_scratch: Path) -> None:
    measure_start()
    creations: list[float] = []
    calls: list[float] = []
    with Server("--max-sandboxes", str(COUNT)) as server:
        for index in range(COUNT):
            name = f"box-{index}"
            creations.append(timed(lambda: server.call("sandbox_create", sandbox_id=name)))
            calls.append(timed(lambda: server.call("sandbox_run", sandbox_id=name,
                                                   args=["/bin/true"])))
            if index + 1 in (1, 10, COUNT):
                report_idle(server, index + 1)
        for work, times in (("creation", creations), ("call", calls)):
            report(f"{work} with {COUNT} live", statistics.median(times[-SAMPLE:]),
                   f"the first {SAMPLE}", statistics.median(times[:SAMPLE]), "target 2x")
        for index in range(COUNT):
            server.call("sandbox_destroy", sandbox_id=f"box-{index}")
