#!/usr/bin/env bash
# usage: package.sh BUILD OUT
# Leaves a .deb and a relocatable tarball in OUT, made from a Meson build whose prefix is /usr.
set -euo pipefail
build=$(realpath "$1")
mkdir -p "$2"
out=$(realpath "$2")
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022

root=$work/debian/cubby
meson install -C "$build" --quiet --no-rebuild --strip --destdir "$root"
version=$("$root/usr/bin/cubby" --version | cut -d' ' -f2)
name=cubby-$version-linux-$(uname -m)
tar -czf "$out/$name.tar.gz" -C "$root" --owner 0 --group 0 --transform "s,^usr,$name," usr

# The packages of the libraries that the programs link.
dependencies() {
    touch debian/control
    dpkg-shlibdeps -O "$root/usr/bin/cubby" "$root"/usr/libexec/cubby/* 2>/dev/null | sed 's/^shlibs:Depends=//'
}

cd "$work"
gzip -9n "$root/usr/share/man/man1/cubby.1"
mv "$root/usr/share/doc/cubby/LICENSE" "$root/usr/share/doc/cubby/copyright"
ln -s copyright "$root/usr/share/doc/cubby/LICENSE"
mkdir "$root/DEBIAN"
install -m 755 "$here/deb/postinst" "$here/deb/postrm" "$root/DEBIAN"
architecture=$(dpkg --print-architecture)
sed "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@DEPENDS@/$(dependencies)/
     s/@SIZE@/$(du -sk "$root/usr" | cut -f1)/" "$here/deb/control" >"$root/DEBIAN/control"
dpkg-deb --root-owner-group --build "$root" "$out/cubby_${version}_$architecture.deb" >/dev/null
printf '%s\n' "$out/cubby_${version}_$architecture.deb" "$out/$name.tar.gz"
