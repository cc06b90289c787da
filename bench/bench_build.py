"""A real project's install, build and tests, inside a sandbox and outside. The project is cubby."""

import shutil
import subprocess
from pathlib import Path

from harness import Server, medians, report, spawn

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = 3
NPM = "npm ci --silent --no-audit --no-fund --ignore-scripts --cache ../packages"
STEPS = {
    "npm ci, from a cache": f"for part in tests web; do (cd $part; {NPM} --offline; "
                            "cp package-lock.json node_modules/.installed); done",
    "meson and ninja": "rm -rf build; CC=gcc meson setup -Doptimization=0 build; ninja -C build",
    "unit tests and eslint": "meson test -C build; "
                             "tests/node_modules/.bin/eslint --config tests/eslint.config.js web",
}


def run(scratch: Path) -> None:
    inside, outside = scratch / "inside", scratch / "outside"
    subprocess.run(["git", "clone", "-q", ROOT, inside], check=True)
    for part in ("tests", "web"):
        subprocess.run(NPM.split(), cwd=inside / part, check=True)
        shutil.rmtree(inside / part / "node_modules")
    shutil.copytree(inside, outside, symlinks=True)
    node = Path(shutil.which("node") or "node").resolve().parent
    grant = [] if node.is_relative_to("/usr") else ["--read", str(node.parent)]
    totals = [0.0, 0.0]
    with Server("--project", str(inside), *grant) as server:
        box = server.call("sandbox_create")["sandbox_id"]
        for work, step in STEPS.items():
            command = f"set -e; export PATH={node}:/usr/bin:/bin; ({step}) > /dev/null"
            ours, theirs = medians(
                [lambda: server.call("sandbox_run", sandbox_id=box, command=command,
                                     timeout_seconds=600, wait_seconds=600),
                 spawn(["/bin/bash", "-c", f"cd {outside}; {command}"])], ROUNDS)
            report(work, ours, "on the host", theirs)
            totals = [totals[0] + ours, totals[1] + theirs]
        server.call("sandbox_destroy", sandbox_id=box, discard=True)
    report("install, build and tests", totals[0], "on the host", totals[1], "1.05x")
