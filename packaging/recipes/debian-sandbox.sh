#!/bin/sh
# Debian as the computer and vm-sandbox profiles promise it: apt-get with its lists, everyday tools
# and /home/debian. Both profiles prefer an image of this name:
#
#   cubby image build --from debian:12 --network web --script debian-sandbox.sh debian-sandbox
#
# With `--no-packages HOME` it makes only the home folder. The vm-sandbox profile runs it that way in
# each new sandbox.
set -eu

if [ "${1:-}" != --no-packages ]; then
    apt-get update
    apt-get install -y --no-install-recommends \
        ca-certificates curl file git jq less procps python3 unzip wget xz-utils
    apt-get clean
fi

mkdir -p "${2:-/home/debian}"
