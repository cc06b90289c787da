#!/bin/sh
# install_uv.sh COMMAND PYTHON SPEC...: installs into the working directory, and prints as JSON the
# program to run and what was pinned.
set -eu
command=$1 python=$2
shift 2
export UV_PYTHON_DOWNLOADS=never UV_LINK_MODE=copy UV_NO_PROGRESS=1
"$INSTALLER" venv --quiet --python "$python" venv >&2
"$INSTALLER" pip install --python venv/bin/python --compile-bytecode -- "$@" >&2
"$INSTALLER" pip freeze --quiet --python venv/bin/python >requirements.txt
exec venv/bin/python -I - "$command" "$1" <<'END'
import importlib.metadata, json, os, re, sys
command, name = sys.argv[1], re.match(r"[\w.-]*", sys.argv[2]).group()
try:
    package = importlib.metadata.distribution(name)
except (importlib.metadata.PackageNotFoundError, ValueError):
    pinned, programs = sys.argv[2], []
else:
    pinned = f"{name}=={package.version}"
    programs = [entry.name for entry in package.entry_points if entry.group == "console_scripts"]
if not os.path.exists(f"venv/bin/{command}"):
    sys.exit(f"{name} has no program {command}, but {programs}; choose one with uvx --from {name} PROGRAM")
print(json.dumps({"command": command, "pinned": pinned}))
END
