#!/bin/sh
# As root, builds cubby for arm64 against Debian's packages, and boots them under emulation, with no
# network device. The machine runs inside.sh. Everything is kept in build-arm64.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$root/build-arm64
system=$work/system
mkdir -p "$work"
cd "$work"

if [ ! -d "$system" ]; then
    libraries=$(awk '$1 ~ /-dev$/ && $2 == "build" { printf ",%s", $1 }' "$root/packaging/packages.txt")
    rm -rf partial
    mmdebstrap --quiet --mode=root --variant=extract --architectures=arm64 \
        --include="base-files,bash,busybox-static,coreutils,dash,git,linux-image-cloud-arm64,python3,util-linux$libraries" \
        bookworm partial 'deb http://deb.debian.org/debian bookworm main'
    # The linker would follow an absolute link out of the tree.
    find partial/usr/lib/aarch64-linux-gnu -type l -lname '/*' | while read -r link; do
        ln -sfr "partial$(readlink "$link")" "$link"
    done
    mv partial "$system"
fi

cat >system.ini <<END
[binaries]
pkgconfig = 'pkg-config'
[properties]
sys_root = '$system'
pkg_config_libdir = '$system/usr/lib/aarch64-linux-gnu/pkgconfig:$system/usr/share/pkgconfig'
[built-in options]
c_args = ['--sysroot=$system']
c_link_args = ['--sysroot=$system']
END
[ -f build/build.ninja ] || meson setup build "$root" -Dwerror=true \
    --cross-file "$root/packaging/cross/arm64.ini" --cross-file system.ini >/dev/null
ninja -C build >build.log || { cat build.log && exit 1; }
mkdir -p "$system/opt/cubby" "$system/proc" "$system/sys" "$system/dev" "$system/tmp"
find build -maxdepth 1 -type f -executable -exec cp -t "$system/opt/cubby" {} +
cp "$root/tests/arm64/inside.sh" "$root/tests/probes/syscalls.py" "$system/opt/cubby"
rm -f disk
depmod -b "$system" "$(ls "$system/lib/modules")"
mke2fs -q -t ext4 -d "$system" disk 3G

# The kernel has its disk's driver as a module.
rm -rf first
mkdir -p first/bin first/new
cp "$system/bin/busybox" first/bin
(cd "$system" && find lib/modules \( -name 'modules.*' -o -name 'virtio*.ko' \) -exec cp --parents -t "$work/first" {} +)
cat >first/init <<'END'
#!/bin/busybox sh
busybox modprobe -a virtio_pci virtio_blk
busybox mount -t devtmpfs none /dev
busybox mount /dev/vda /new -t ext4
exec busybox switch_root /new /bin/bash /opt/cubby/inside.sh
END
chmod +x first/init
(cd first && find . | cpio --quiet -o -H newc) >initrd

timeout 1200 qemu-system-aarch64 -M virt -cpu cortex-a72 -accel tcg -m 1536 -nodefaults -display none -no-reboot \
    -kernel "$system"/boot/vmlinuz-* -initrd initrd -append 'console=ttyAMA0 quiet panic=-1' \
    -drive file=disk,format=raw,if=virtio -serial file:console </dev/null
cat console
grep -q '^all passed' console
