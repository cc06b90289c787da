"""Lets a process that multiprocessing spawns find what the code has defined, in any call."""

from __future__ import annotations

import ast
import os
import pickle
from typing import Any

runner: Any = globals()["runner"]
DEFINITIONS = ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
# What the new process runs in place of a main file.
MAIN = """\
import builtins as _builtins
for _name, _tree, _whole in __import__("pickle").loads({steps!r}):
    try:
        _builtins.exec(_builtins.compile(_tree, _name, "exec"))
    except _builtins.Exception:
        if _whole:
            raise
"""


def has(statement: ast.AST, *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in ast.walk(statement))


def is_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "'__name__'" in ast.dump(statement.test)


def is_definition(statement: ast.stmt) -> bool:
    """Whatever can be done again with no effect but to give names their values."""
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        names = {node.id for node in ast.walk(statement)
                 if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        return names <= runner.names.keys() and not has(statement, ast.Call, ast.Await)
    return isinstance(statement, DEFINITIONS)


def write_main() -> str:
    """Code with a test of __name__ runs again whole, as a script does. Of any other, and of
    earlier calls, only the definitions do."""
    steps = []
    for tree in runner.trees:
        whole = tree is runner.trees[-1] and any(map(is_guard, tree.body))
        parts = [tree.body] if whole else [[one] for one in tree.body if is_definition(one)]
        steps += [(list(runner.sources)[-1], ast.Module(part, []), whole) for part in parts]
    os.makedirs(runner.folder, exist_ok=True)
    path = f"{runner.folder}/.main.py"
    with open(path, "w") as file:
        file.write(MAIN.format(steps=pickle.dumps(steps)))
    return path


def adapt(spawn: Any) -> None:
    prepare = spawn.get_preparation_data
    paths: dict[str, str] = {}

    def prepare_with_main(name: str) -> Any:
        if runner.folder not in paths:
            paths[runner.folder] = write_main()
        return {**prepare(name), "init_main_from_path": paths[runner.folder]}

    spawn.get_preparation_data = prepare_with_main
