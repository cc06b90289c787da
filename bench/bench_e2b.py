"""A sandbox and its first command through E2B's SDK, alone and 100 at once."""

import json
import subprocess
from pathlib import Path

from harness import BUBBLEWRAP, CUBBY, report


def run(_scratch: Path) -> None:
    script = Path(__file__).with_name("e2b.mjs")
    figures = json.loads(subprocess.check_output([CUBBY, "e2b", "--", "node", script, *BUBBLEWRAP]))
    report("create and a command, through the SDK", figures["ours"], "bubblewrap from Node",
           figures["theirs"], "target: 3x or less")
    print(f"100 at once: {figures['crowd']:.2f} s, {figures['errors']} errors (target: none)")
