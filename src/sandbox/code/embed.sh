#!/bin/sh
# Prints C that defines each file as a string: runner.py becomes script_runner_py.
set -eu
echo '#include "sandbox/code/scripts.h"'
for file; do
    echo "const char script_$(basename "$file" | tr '.[:upper:]-' '_[:lower:]_')[] ="
    od -An -v -tx1 "$file" | sed 's/ /\\x/g; s/.*/"&"/'
    echo ';'
done
