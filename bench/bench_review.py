"""Starting a sandbox with a large project, and finding a few changes in it."""

import itertools
import subprocess
import time

from functools import partial
from pathlib import Path

from harness import CUBBY, medians, report, spawn

FOLDERS, FILES = 100, 100


def measure_starts(project: Path, scratch: Path) -> None:
    serial = itertools.count()
    command = [CUBBY, "run", "--project", str(project)]

    def first() -> None:
        # A new set of globs has no base yet.
        spawn([*command, "--hide", f"/none{next(serial)}", "--", "/bin/true"])()

    def copy() -> None:
        spawn(["/bin/cp", "-a", str(project), str(scratch / f"review-copy{next(serial)}")])()

    ours, theirs = medians([first, copy], 5)
    report(f"first start, project of {FOLDERS * FILES:,} files", ours, "cp -a", theirs, "1.5x")
    later = spawn([*command, "--", "/bin/true"])
    later()
    ours, bare, theirs = medians([later, spawn([CUBBY, "run", "--", "/bin/true"]),
                                  spawn(["/usr/bin/git", "-C", str(project), "status", "-s"])],
                                 30, pause=0.05)
    report("later run, whole", ours, "git status", theirs, "1x")
    report("later run, less one with no project", ours - bare, "git status", theirs)


def run_quietly(folder: Path, *argv: str) -> None:
    subprocess.run(argv, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def commit_all(project: Path) -> None:
    quiet = partial(run_quietly, project)

    quiet("git", "init", "-q")
    quiet("git", "add", "-A")
    quiet("git", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid",
          "-c", "gc.auto=0", "commit", "-qm", "all")
    quiet("git", "gc", "-q")
    time.sleep(1.1)  # Git reads every file again that is as new as its index, to the second.
    quiet("git", "status")


def make_project(scratch: Path) -> Path:
    project = scratch / "review-project"
    for folder in range(FOLDERS):
        (project / str(folder)).mkdir(parents=True)
        for file in range(FILES):
            (project / str(folder) / str(file)).write_text(f"{folder} {file}\n" * 100)
    commit_all(project)
    return project


def run(scratch: Path) -> None:
    project = make_project(scratch)
    quiet = partial(run_quietly, project)
    measure_starts(project, scratch)
    edit = ("sh", "-c", "for file in ?/0; do echo more >> $file; done")
    twin = scratch / "review-twin"
    quiet("cp", "-a", ".", str(twin))
    subprocess.run(edit, cwd=twin, check=True)
    quiet("git", "-C", str(twin), "status")  # Refreshes the copy's index.
    quiet(CUBBY, "create", "--project", str(project), "review")
    quiet(CUBBY, "exec", "review", "--", *edit)
    ours, theirs = medians([lambda: quiet(CUBBY, "diff", "review"),
                            lambda: quiet("git", "-C", str(twin), "diff")], 20)
    report(f"cubby diff, 10 of {FOLDERS * FILES} files", ours, "git diff", theirs)
    quiet(CUBBY, "rm", "--discard", "review")
