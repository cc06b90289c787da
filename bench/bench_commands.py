"""Starting a sandbox, a call in a live one, and watching its processes."""

import os
import time
from pathlib import Path

from harness import BUBBLEWRAP, CUBBY, Server, medians, own_statuses, report, spawn

SLEEPERS, WATCHED_SECONDS = 300, 10


def cpu_seconds(pids: list[int]) -> float:
    """Theirs, and that of the helpers that they have waited for."""
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(ticks) for one in fields for ticks in one[11:15]) / os.sysconf("SC_CLK_TCK")


def measure_watching(server: Server, box: str) -> None:
    server.call("sandbox_start", sandbox_id=box,
                command=f"for i in $(seq {SLEEPERS}); do sleep 60 & done; wait")
    time.sleep(2)
    ours = own_statuses()
    watched = not any("/cubby-" in Path(f"/proc/{pid}/cgroup").read_text() for pid in ours)
    before = cpu_seconds(list(ours))
    time.sleep(WATCHED_SECONDS)
    share = (cpu_seconds(list(ours)) - before) / WATCHED_SECONDS
    print(f"watching {SLEEPERS} sleeping processes, with {'no' if watched else 'a'} cgroup: "
          f"{share:.1%} of a core  target 3%", flush=True)


def run(_scratch: Path) -> None:
    one_off = spawn([CUBBY, "run", "--", "/bin/true"])
    one_off()  # The first start copies parts of /etc.
    # The pause lets each finish its teardown, so that it is not charged to the other.
    ours, theirs = medians([one_off, spawn(BUBBLEWRAP)], 200, pause=0.02)
    report("cubby run -- /bin/true", ours, "bubblewrap", theirs, "target 1.15x")

    with Server() as server:
        box = server.call("sandbox_create")["sandbox_id"]
        ours, bare = medians([lambda: server.call("sandbox_run", sandbox_id=box,
                                                  args=["/bin/true"]),
                              spawn(["/bin/true"])], 1000)
        report("sandbox_run in a live sandbox", ours, "bare spawn", bare, "target 1.6x")
        ours, theirs = medians([lambda: server.call("sandbox_run", args=["/bin/true"]),
                                spawn(BUBBLEWRAP)], 100, pause=0.02)
        report("sandbox_run, one-off", ours, "bubblewrap", theirs, "target 0.5x")
        measure_watching(server, box)
