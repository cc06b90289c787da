"""What the benchmarks share: a scratch state directory, timing, and a small MCP client."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

CUBBY = str(Path(__file__).resolve().parent.parent / "build" / "cubby")
BUBBLEWRAP = ["/usr/bin/bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc",
              "--dev", "/dev", "/bin/true"]

Action = Callable[[], object]


def spawn(argv: Sequence[str]) -> Action:
    """An action that runs a program to its end, which must be a success."""
    def action() -> None:
        _, status = os.waitpid(os.posix_spawn(argv[0], list(argv), os.environ), 0)
        if status:
            raise RuntimeError(f"{argv} ended with wait status {status}")
    return action


def medians(actions: Sequence[Action], rounds: int, pause: float = 0.0) -> list[float]:
    """Median milliseconds of each action. They take turns, so all meet the same machine."""
    samples: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds):
        for action, times in zip(actions, samples):
            began = time.perf_counter()
            action()
            times.append((time.perf_counter() - began) * 1000)
            time.sleep(pause)
    return [statistics.median(times) for times in samples]


def report(work: str, ours: float, baseline: str, theirs: float, target: str = "") -> None:
    """Prints one comparison, in milliseconds."""
    print(f"{work:<44}{ours:10.2f} ms   {baseline:<22}{theirs:10.2f} ms {ours / theirs:7.2f}x"
          f"  {target}", flush=True)


def own_statuses() -> dict[int, dict[str, str]]:
    """The fields of /proc/PID/status for this run's live cubby processes."""
    state = os.environ["CUBBY_STATE_DIR"]
    status: dict[int, dict[str, str]] = {}
    ours: set[int] = set()
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            lines = (folder / "status").read_text().splitlines()
            status[int(folder.name)] = dict(line.split(":", 1) for line in lines)
            if any(os.path.realpath(fd) == state for fd in (folder / "fd").iterdir()):
                ours.add(int(folder.name))
        except OSError:
            continue
    for _ in range(2):  # The worker and the guest do not hold the state directory open.
        ours |= {pid for pid, fields in status.items() if int(fields["PPid"]) in ours}
    return {pid: status[pid] for pid in ours if status[pid]["Name"].strip().startswith("cubby")
            and "VmHWM" in status[pid]}


def peak_memory_mib() -> float:
    """The highest peak resident size among them."""
    return max(int(fields["VmHWM"].split()[0]) / 1024 for fields in own_statuses().values())


class Server:
    """`cubby mcp`, one call at a time."""

    def __init__(self, *flags: str, prefix: Sequence[str] = ()) -> None:
        self.process = subprocess.Popen([*prefix, CUBBY, "mcp", *flags],
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.request("initialize", {"protocolVersion": "2025-11-25"})

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def request(self, method: str, params: dict[str, Any]) -> Any:
        assert self.process.stdin and self.process.stdout
        line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())["result"]

    def call(self, tool: str, /, **arguments: object) -> Any:
        """The result's object. The call, and any command in it, must succeed."""
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        text = result["content"][0]["text"]
        value = None if result["isError"] else json.loads(text)
        if value is None or value.get("exit_code"):
            raise RuntimeError(f"{tool}: {text}")
        return value
