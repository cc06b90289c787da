#!/bin/bash
# In a login session, prints what was started and the microseconds that it took.
set -e
timed() {
    local began=${EPOCHREALTIME/./}
    "${@:2}" </dev/null
    echo "$1: $((${EPOCHREALTIME/./} - began))"
    sleep 0.5
}

if (($#)); then # Settles in its scope as cubby would, so that cubby asks for none.
    own=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)
    mkdir "$own/cubby.self"
    echo $$ >"$own/cubby.self/cgroup.procs"
    echo +memory +pids >"$own/cgroup.subtree_control"
    for _ in {1..15}; do timed 'cubby run, in a scope already' cubby run -- /bin/true; done
    exit
fi

manager=--system
((EUID == 0)) || manager=--user
cubby run -- /bin/true
for _ in {1..15}; do
    timed bubblewrap /opt/test/bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev /bin/true
    timed 'cubby run' cubby run -- /bin/true
    timed 'a scope alone, by systemd-run' systemd-run $manager --quiet --scope /bin/true
done
systemd-run $manager --quiet --scope --property Delegate=yes bash "$0" inside
