"""A cold start on Debian with systemd and cgroup v2, in the tests' emulated machine."""

import json
import statistics
import subprocess
from pathlib import Path

from harness import BUBBLEWRAP, report

HERE = Path(__file__).resolve().parent
DRIVER = """const [module, guest, ...extra] = process.argv.slice(1);
const { runInDebian } = await import(module);
console.log(JSON.stringify(await runInDebian({ guest, extra, clock: ['-smp', '2'] })));"""


def run(_scratch: Path) -> None:
    results = json.loads(subprocess.check_output([
        "node", "--input-type=module", "-e", DRIVER, HERE.parent / "tests/system/vm.js",
        HERE / "systemd", BUBBLEWRAP[0]]))
    for who in ("user", "root"):
        times: dict[str, list[float]] = {}
        for line in results[who].splitlines():
            name, microseconds = line.split(": ")
            times.setdefault(name, []).append(int(microseconds) / 1000)
        theirs = statistics.median(times.pop("bubblewrap"))
        for name, ours in times.items():
            report(f"{name}, as {who}", statistics.median(ours), "bubblewrap", theirs)
