#!/bin/sh
# A COPY: puts what the pattern $2 matches in the archive $1 at $3, for the owner $4, with the mode $5.
set -eu
archive=$1 pattern=$2 to=$3 owner=$4 mode=$5
from=$(mktemp -d)
trap 'rm -rf "$from" "$archive"' EXIT
tar -xof "$archive" -C "$from"
chown -hR "$owner" "$from"
if [ -n "$mode" ]; then find "$from" -mindepth 1 ! -type l -exec chmod "$mode" {} +; fi
IFS=
# shellcheck disable=SC2086 # It is a pattern.
if [ -e "$from/$pattern" ] || [ -L "$from/$pattern" ]; then set -- "$from/$pattern"; else set -- "$from"/$pattern; fi
# A pattern that sh does not have, such as **, stands for all that the SDK sent.
if [ "${pattern#*\*\*}" != "$pattern" ] || ! { [ -e "$1" ] || [ -L "$1" ]; }; then
    set -- "$from/${pattern%%[*?{]*}"
fi

make_folder() {
    [ -d "$1" ] || { make_folder "$(dirname "$1")" && mkdir "$1" && chown "$owner" "$1"; }
}

for item; do
    if [ -d "$item" ] && [ ! -L "$item" ]; then
        make_folder "$to"
        find "$item" -mindepth 1 -maxdepth 1 -exec sh -c 'cp -a "$@" "$0"' "$to" {} +
    elif [ $# -gt 1 ] || [ "${to%/}" != "$to" ]; then
        make_folder "$to"
        cp -a "$item" "$to"
    else
        make_folder "$(dirname "$to")"
        cp -a "$item" "$to"
    fi
done
