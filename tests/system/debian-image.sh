#!/bin/sh
# usage: debian-image.sh FOLDER
# As root, leaves in FOLDER the kernel, initrd and disk of a small Debian 12 with systemd, Docker
# and Podman. Of its ordinary users, `mapped` has subordinate ids and `user` has none. At boot it
# unpacks its second disk, a tar file, into /opt/test and runs /opt/test/boot.sh.
set -eu
work=$(mktemp -d "$1.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

mmdebstrap --quiet --mode=root --variant=apt \
    --include=systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,linux-image-cloud-amd64 \
    --include=procps,libevent-core-2.1-7,libevent-extra-2.1-7,libjansson4 \
    --include=libmicrohttpd12,libarchive13,libcurl4,libgit2-1.5,libpng16-16 \
    --include=apparmor,docker.io,podman,crun,uidmap,busybox-static \
    --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    bookworm "$root" 'deb http://deb.debian.org/debian bookworm main'

chroot "$root" useradd --create-home --uid 1000 user
chroot "$root" useradd --create-home --uid 1001 mapped
echo mapped:100000:65536 | tee "$root/etc/subuid" >"$root/etc/subgid"
mkdir -p "$root/etc/docker"
echo '{"bridge": "none", "iptables": false}' >"$root/etc/docker/daemon.json"
echo debian >"$root/etc/hostname"
cat >"$root/etc/systemd/system/test.service" <<'UNIT'
[Unit]
After=systemd-logind.service systemd-user-sessions.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
ExecStart=/bin/sh -c 'mkdir /opt/test && tar -xf /dev/vdb -C /opt/test && exec sh /opt/test/boot.sh'
StandardOutput=journal+console

[Install]
WantedBy=multi-user.target
UNIT
systemctl --quiet --root "$root" enable test.service
systemctl --quiet --root "$root" disable docker.service containerd.service podman.service \
    podman-auto-update.service podman-restart.service
systemctl --quiet --root "$root" mask getty.target timers.target e2scrub_reap.service

mkdir -m 755 "$work/image"
install -m 644 "$root"/boot/vmlinuz-* "$work/image/kernel"
install -m 644 "$root"/boot/initrd.img-* "$work/image/initrd"
mke2fs -q -t ext4 -d "$root" "$work/image/disk" 2G
chmod 644 "$work/image/disk"
mv -T "$work/image" "$1"
