#!/bin/bash
# The first process of the emulated arm64 machine. It runs the checks as root and as an ordinary user.
export PATH=/opt/cubby:/usr/bin:/bin:/usr/sbin:/sbin

# check WHAT EXPECTED COMMAND...
check() {
    local got
    got=$("${@:3}" 2>&1)
    [[ $got == "$2" ]] || { echo "FAILED, as user $EUID: $1: $got" && exit 1; }
    echo "passed, as user $EUID: $1"
}

if (($#)); then
    mkdir -p "$HOME/app" && cd "$HOME/app" && echo old >file || exit
    reached='import json, sys; print([call for call, code in json.load(sys.stdin).items() if code != 38 and "?" not in call] != [])'
    refused='import json, sys; print([call for call, code in json.load(sys.stdin).items() if code not in (1, 38, 97)])'
    check 'a command' aarch64 cubby run -- uname -m
    check "the host's files are out of reach" absent cubby run -- sh -c "test -e $PWD/file || echo absent"
    check 'system calls reach the kernel outside' True sh -c "python3 /opt/cubby/syscalls.py | python3 -c '$reached'"
    check 'and are refused inside' '[]' sh -c "cubby run -- python3 - </opt/cubby/syscalls.py | python3 -c '$refused'"
    check 'a user, and sudo' '1000 0' cubby run --user user -- sh -c "echo \$(id -u) \$(sudo id -u)"
    check 'a time limit' 124 sh -c 'cubby run --timeout 1 -- sleep 60 2>/dev/null; echo $?'
    check 'a project, a checkpoint and an apply' new sh -ec '{
        cubby create --project . box; cubby exec box -- sh -c "echo new >file"; cubby checkpoint box one
        cubby exec box -- rm file; cubby restore box one; cubby diff box; cubby apply box; cubby rm box
    } >/dev/null 2>&1; cat file'
    exit
fi

busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs none /dev
busybox mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /dev/pts /home/user /root
busybox mount -t devpts -o ptmxmode=666 devpts /dev/pts
busybox modprobe overlay
chown 1000:1000 /home/user
chmod 1777 /tmp
HOME=/root bash "$0" checks &&
    HOME=/home/user setpriv --reuid 1000 --regid 1000 --clear-groups bash "$0" checks &&
    echo 'all passed'
busybox poweroff -f
