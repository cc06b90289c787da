"""Everyday work in a project, inside a sandbox and outside."""

import itertools
import random
import subprocess
from pathlib import Path

from bench_review import commit_all, make_project
from harness import CUBBY, Server, medians, report, spawn

RENAMES = ("python3 -c \"import os\nfor i in range(3000):\n"
           " open('new', 'w').write('x'); os.rename('new', f'0/saved{i % 100}')\"")
STATUS = "git status -s"


def measure_commands(project: Path) -> None:
    with Server("--project", str(project)) as server:
        fresh = [server.call("sandbox_create")["sandbox_id"] for _ in range(9)]
        used = fresh[0]

        def compare(work: str, command: str, boxes: list[str], target: str) -> None:
            turns = itertools.cycle(boxes)
            ours, theirs = medians(
                [lambda: server.call("sandbox_run", sandbox_id=next(turns), command=command),
                 spawn(["/bin/bash", "-c", f"cd {project}; {command}"])], len(fresh))
            report(work, ours, "on the host", theirs, target)

        compare("the first git status", STATUS, fresh, "2x")
        compare("a later one", STATUS, [used], "1.2x")
        compare("grep -r", "! grep -r --exclude-dir=.git absent .", [used], "1.2x")
        compare("3,000 writes and renames", RENAMES, [used], "1.3x")
        server.call("sandbox_destroy", sandbox_id=used, discard=True)


def measure_ignored(scratch: Path, per_folder: int) -> None:
    starts = []
    for files in (20_000, 200_000):
        project = scratch / f"ignored{files}-{per_folder}"
        for folder in range(files // per_folder):
            place = project / "out" / str(folder // 100) / str(folder % 100)
            place.mkdir(parents=True)
            for file in range(per_folder):
                (place / f"{file}.o").touch()
        (project / ".gitignore").write_text("/out\n")
        commit_all(project)
        starts.append(spawn([CUBBY, "run", "--project", str(project), "--", "/bin/true"]))
    few, many = medians(starts, 15, pause=0.05)
    report(f"a start, 200,000 ignored files, {per_folder} a folder", many, "with 20,000", few, "1x")


def measure_shuffled(scratch: Path) -> None:
    diffs = []
    for count in (10_000, 100_000):
        project, box = scratch / f"shuffled{count}", f"shuffled{count}"
        lines = [f"line {number}\n" for number in range(count)]
        project.mkdir()
        (project / "file").write_text("".join(lines))
        random.Random(1).shuffle(lines)
        subprocess.run([CUBBY, "create", "--project", project, box], check=True,
                       stdout=subprocess.DEVNULL)
        subprocess.run([CUBBY, "exec", box, "--", "sh", "-c", "cat > file"], check=True,
                       input="".join(lines), text=True)
        diffs.append(spawn(["/bin/sh", "-c", f"{CUBBY} diff {box} > /dev/null"]))
    short, long = medians(diffs, 3)
    report("diff of 100,000 shuffled lines", long, "of 10,000", short, "12x")
    spawn([CUBBY, "rm", "--discard", "--all"])()


def run(scratch: Path) -> None:
    measure_commands(make_project(scratch))
    measure_ignored(scratch, 1000)
    measure_ignored(scratch, 20)

    measure_shuffled(scratch)
