"""The docker backend beside Docker's own commands, on the tests' private engine. Needs root."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import CUBBY, Server, medians, report, spawn

RIG = Path(__file__).resolve().parent.parent / "tests" / "rigs" / "docker.js"
# Prints the rig's variables, and stops it when its stdin ends.
HOLD = """const rig = await (await import(process.argv[1])).start();
console.log(JSON.stringify(rig.env));
process.stdin.on('end', rig.stop).resume();"""


def measure(docker: str, image: str) -> None:
    plain = [docker, "run", "--network=none"]
    one_off = spawn([CUBBY, "run", "--", "/bin/true"])
    one_off()  # The first start brings the guest to the engine.
    # The pause lets each finish its teardown, so that it is not charged to the other.
    ours, theirs = medians([one_off, spawn([*plain, "--rm", image, "/bin/true"])], 15, pause=0.4)
    report("cubby run -- /bin/true, on Docker", ours, "docker run --rm", theirs, "target 1.5x")

    with Server() as server:
        def start_plain() -> None:
            subprocess.run([*plain, "--detach", "--stop-signal=9", image, "sleep", "600"],
                           check=True, stdout=subprocess.DEVNULL)

        ours, theirs = medians([lambda: server.call("sandbox_create"), start_plain], 15, pause=0.1)
        report("sandbox_create, on Docker", ours, "docker run --detach", theirs, "target 1.5x")

        box = server.call("sandbox_create", sandbox_id="live")["sandbox_id"]
        name = subprocess.check_output([docker, "ps", "--quiet", "--filter=label=cubby.id=live"],
                                       text=True).strip()
        ours, theirs = medians([lambda: server.call("sandbox_run", sandbox_id=box,
                                                    args=["/bin/true"]),
                                spawn([docker, "exec", name, "/bin/true"])], 100, pause=0.02)
        report("sandbox_run in a live container", ours, "docker exec", theirs, "target 0.05x")
        for sandbox in server.call("sandbox_list")["sandboxes"]:
            server.call("sandbox_destroy", sandbox_id=sandbox["sandbox_id"])


def run(_scratch: Path) -> None:
    docker = shutil.which("docker")
    if os.geteuid() or not docker:
        raise SystemExit("the docker benchmark needs root, and what ./dev bench installs")
    before = dict(os.environ)
    # In a session of its own, so that Ctrl-C reaches only us and it still stops the engine.
    with subprocess.Popen(["node", "--input-type=module", "-e", HOLD, str(RIG)],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          start_new_session=True) as rig:
        assert rig.stdout
        try:
            os.environ.update(json.loads(rig.stdout.readline()))
            measure(docker, os.environ["CUBBY_IMAGE"])
        finally:
            os.environ.clear()
            os.environ.update(before)
