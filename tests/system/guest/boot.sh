#!/bin/sh
# Runs as root in the virtual machine. The results go to the second serial port.
exec >/dev/ttyS1 2>&1
cases=/opt/test/cases.sh
dpkg --install /opt/test/cubby_*.deb || exit
mkdir -p /srv/lower /srv/upper /srv/work /srv/overlay
chmod 1777 /srv/upper
mount -t overlay -o lowerdir=/srv/lower,upperdir=/srv/upper,workdir=/srv/work overlay /srv/overlay

bash "$cases" system delegated delegated_without_clone3 undelegated capped no_manager
# A real login session, and then as little of its environment as an MCP client passes on.
for who in user root; do
    runuser --login "$who" -c "exec env -i HOME=\$HOME PATH=\$PATH bash $cases $who doctor limits server files project leftovers"
done
runuser --login mapped -c "bash $cases mapped rootless_podman"
bash "$cases" system hung_manager docker podman
echo '### end'
stty -F /dev/ttyS1 sane # Waits for the port to drain.
