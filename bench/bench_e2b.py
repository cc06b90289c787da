"""A sandbox and its first command through E2B's SDK, alone and 100 at once."""

import json
import subprocess
from pathlib import Path

from harness import BUBBLEWRAP, CUBBY, medians, report, spawn


def run(_scratch: Path) -> None:
    script = Path(__file__).with_name("e2b.mjs")
    figures = json.loads(subprocess.check_output([CUBBY, "e2b", "--", "node", script]))
    report("create and a command, through the SDK", figures["alone"], "bubblewrap",
           medians([spawn(BUBBLEWRAP)], 60, 0.03)[0], "target: 3x or less")
    print(f"100 at once: {figures['crowd']:.0f} ms, {figures['errors']} errors (target: none)")
