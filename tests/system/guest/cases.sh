#!/bin/bash
# usage: cases.sh LABEL CASE...
# Each case prints NAME=VALUE lines for systemd.test.js to judge.
# shellcheck disable=SC2016,SC2317 # Commands expand in the sandbox, and cases are called by name.

BIG='exec dd if=/dev/zero of=/dev/null bs=200M count=20 status=none'

cgroup_of() { sed 's/^0:://' "/proc/$1/cgroup"; }
cubby_cgroups() { find /sys/fs/cgroup -type d -name 'cubby*' 2>/dev/null; }
no_cgroups() { [[ -z $(cubby_cgroups) ]]; }
has_lines() { (($(wc -l <"$2") >= $1)); }
one_line() { tr '\n' ' '; }
as_user() { setpriv --reuid 1000 --regid 1000 --clear-groups env HOME=/home/user "$@"; }

await() {
    for _ in {1..150}; do
        "$@" && return
        sleep 0.2
    done
    return 1
}

case_doctor() {
    echo "started_in=$(cgroup_of $$)"
    report=$(cubby doctor --json)
    echo "status=$?"
    echo "report=$(one_line <<<"$report")"
}

case_limits() {
    cubby create --memory 64m --pids 32 --cpus 0.25 box
    cubby exec box -- sh -c 'sleep 3000 >/dev/null 2>&1 &'
    guest=$(pgrep -o -x cubby-guest)
    box=/sys/fs/cgroup$(cgroup_of "$guest")
    echo "keeper_in=$(cgroup_of $(($(ps -o ppid= "$guest"))))"
    if ((EUID)); then systemctl=(env "XDG_RUNTIME_DIR=/run/user/$EUID" systemctl --user); else systemctl=(systemctl); fi
    "${systemctl[@]}" daemon-reload
    echo "memory_max=$(cat "$box/memory.max")"
    echo "cpu_max=$(cat "$box/cpu.max")"
    echo "scope_pids_max=$(cat "$box/../pids.max")"

    cubby exec box -- dd if=/dev/zero of=/dev/null bs=8M count=1 status=none
    echo "small_status=$?"
    said=$(cubby exec box -- sh -c "$BIG" 2>&1)
    echo "big_status=$?"
    echo "big_said=$(one_line <<<"$said")"
    echo "oom_kills=$(sed -n 's/^oom_kill //p' "$box/memory.events")"
    echo "forks_said=$(cubby exec box -- sh -c 'for i in $(seq 60); do sleep 100 & done' 2>&1 | one_line)"
    echo "throttled=$(sed -n 's/^nr_throttled //p' "$box/cpu.stat")"
    echo "survivor=$(cubby exec box -- sh -c 'pgrep -f "^sleep 3000" >/dev/null && echo alive')"
    echo "scope_state=$("${systemctl[@]}" is-active "$(basename "$(dirname "$box")")")"
    cubby rm box
}

case_server() {
    await no_cgroups
    mkfifo requests
    cubby mcp <requests >replies &
    exec 3>requests
    echo '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18",'\
'"capabilities":{},"clientInfo":{"name":"tests","version":"1"}}}' >&3
    for id in 2 3; do
        echo '{"jsonrpc":"2.0","id":'$id',"method":"tools/call","params":{"name":"sandbox_create","arguments":{}}}' >&3
    done
    await has_lines 3 replies
    echo "replies=[$(paste -s -d , replies)]"
    echo "scopes=$(cubby_cgroups | grep -c '\.scope$')"
    echo "boxes=$(cubby_cgroups | grep -c '\.scope/cubby-')"
    kill -KILL $!
    case_leftovers
}

case_files() {
    mkdir -m 700 granted
    echo private >granted/file
    echo "granted=$(cubby run --read "$PWD/granted" -- cat "$PWD/granted/file")"
    cubby run --read "$PWD/granted" -- touch "$PWD/granted/new"
    echo "write_status=$?"
    cubby create box
    cubby exec box -- sh -c 'echo kept >file'
    cubby restart box
    echo "kept=$(cubby exec box -- cat file)"
    cubby rm box
    change='echo x >>/etc/passwd && rm /etc/group && mkdir -p a/b && mv a c && rm -r c && echo -n changed &&
        rm -r /etc/alternatives && mkdir /etc/alternatives && echo , remade$(ls /etc/alternatives)'
    echo "on_disk=$(cubby run -- sh -c "$change")"
    echo "on_tmpfs=$(cubby run --state-dir "/dev/shm/state-$EUID" -- sh -c "$change")"
    echo "on_overlay=$(cubby run --state-dir "/srv/overlay/state-$EUID" -- sh -c "$change")"
}

# A fraction of a CPU is refused without a cgroup. The project's helpers run while cubby is moved.
case_project() {
    mkdir project
    for count in 1 10 100 400; do
        for ((i = 0; i < count; i++)); do echo "$count" >"project/$i"; done
        echo "with_$count=$(cubby run --cpus 0.9 --project project -- cat 0 2>&1 | one_line)"
    done
}

case_leftovers() {
    await no_cgroups
    echo "left=$(cubby_cgroups | one_line)"
}

# in_service PROPERTY...: where cubby and its box end up when cubby is a service's main process.
in_service() {
    systemd-run --quiet --property=User=root "${@/#/--property=}" cubby run -- sleep 3000
    await pgrep -f '^sleep 3000' >/dev/null
    front=$(pgrep -o -x cubby)
    echo "cubby_in=$(cgroup_of "$front")"
    echo "box_in=$(cgroup_of "$(pgrep -o -x cubby-guest)")"
    kill -KILL "$front"
    await no_guests
}
no_guests() { ! pgrep -x cubby-guest >/dev/null; }

case_delegated() { in_service Delegate=yes MemoryMax=500M User=user; }
case_delegated_without_clone3() { in_service Delegate=yes SystemCallFilter=~clone3 SystemCallErrorNumber=ENOSYS; }
case_undelegated() { in_service; }
case_capped() { in_service MemoryMax=500M; }

case_no_manager() {
    await no_cgroups
    echo "output=$(as_user cubby create --memory 64m box 2>&1 >/dev/null)$(as_user cubby exec box -- echo hello 2>&1)"
    echo "cgroups=$(cubby_cgroups | wc -l)"
    echo "big_said=$(as_user cubby exec box -- sh -c "$BIG" 2>&1 | one_line)"
    as_user cubby rm box
}

case_hung_manager() {
    loginctl enable-linger user
    systemctl start user@1000.service
    manager=$(systemctl show --value --property=MainPID user@1000.service)
    kill -STOP "$manager"
    case_no_manager
    kill -CONT "$manager"
}

# in_container ENGINE: a default container, then one with what cubby asked for, then with less.
in_container() {
    mkdir -p image/{etc,usr} && mkdir -m 1777 image/tmp && cp -P /bin /sbin /lib /lib64 image
    tar -C image -c . | "$1" import - localhost/bare >/dev/null 2>&1
    run=("$1" run --rm --pull never --network none --volume /usr:/usr:ro --env HOME=/tmp)
    said=$("${run[@]}" localhost/bare cubby run -- echo ran 2>&1)
    echo "default_status=$?"
    echo "default_said=$(one_line <<<"$said")"
    mapfile -t asked < <(grep -oP -- "--security-opt '?\K[^ '\`]+" <<<"$said")
    options=("${asked[@]/#/--security-opt=}")
    echo "asked=${asked[*]}"
    echo "as_root=$("${run[@]}" "${options[@]}" localhost/bare cubby run -- echo ran 2>&1 | one_line)"
    echo "as_user=$("${run[@]}" "${options[@]}" --user 1000 localhost/bare cubby run -- echo ran 2>&1 | one_line)"
    for i in "${!options[@]}"; do
        echo "without_$i=$("${run[@]}" "${options[@]:0:i}" "${options[@]:i+1}" localhost/bare cubby run -- echo ran 2>&1 | one_line)"
    done
}

case_docker() { in_container docker; }
case_podman() { in_container podman; }

case_rootless_podman() {
    mkdir -p image/bin && cp /bin/busybox image/bin && ln -s busybox image/bin/sh
    tar -C image -c . | podman import - localhost/small >/dev/null 2>&1
    cubby create --backend podman --image localhost/small --memory 64m box
    echo "root_is=$(cubby exec box -- sh -c 'read -r _ uid _ </proc/self/uid_map; echo $uid')"
    echo "cards=$(cubby exec box -- busybox ls /sys/class/net)"
    echo "user=$(cubby exec --user user box -- sh -c 'id -u; sudo busybox id -u' | one_line)"
    echo "big_said=$(cubby exec box -- sh -c "${BIG/dd/busybox dd}" 2>&1 | one_line)"
    cubby rm box
    echo "left=$(podman ps --all --quiet && echo none)"
}

label=$1
shift
for name in "$@"; do
    echo "### $label $name"
    (cd "$(mktemp -d)" && "case_$name") </dev/null
done
