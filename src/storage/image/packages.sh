#!/bin/sh
# In the host image, this stands before each package manager. The first time that one is needed, it
# has /usr made writable and sets up what a Debian system has outside /usr.
set -eu
name=${0##*/}
seed=/usr/share/.cubby-packages
ready=/var/lib/dpkg/.cubby

set_up() {
    /dev/.cubby-guest packages
    cp -a "$seed/." /
    mkdir -p /etc/apt/apt.conf.d /etc/apt/preferences.d /etc/apt/sources.list.d /etc/default \
        /etc/init.d /etc/pam.d /etc/skel /home /opt /run/lock /srv /var/cache/apt/archives/partial \
        /var/cache/debconf /var/lib/apt/lists/partial /var/lib/dpkg/updates /var/lib/ucf \
        /var/log/apt /var/spool
    [ -e /var/run ] || ln -s /run /var/run
    [ -e /var/lock ] || ln -s /run/lock /var/lock
    touch /etc/login.defs /var/lib/dpkg/available
    for table in passwd group; do
        [ -e "/usr/share/base-passwd/$table.master" ] || continue
        missing=$(awk -F: 'NR == FNR { has[$1]; next } !($1 in has)' "/etc/$table" \
            "/usr/share/base-passwd/$table.master")
        [ -z "$missing" ] || echo "$missing" >>"/etc/$table"
    done
    # adduser goes through PAM, and nobody here has a password.
    printf '%s required pam_permit.so\n' auth account password session >/etc/pam.d/other
    # No service starts by itself, and no index of the host's manuals is made.
    rm -f /usr/sbin/policy-rc.d
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod 755 /usr/sbin/policy-rc.d
    [ ! -e /var/lib/dpkg/triggers/File ] || sed -i '/ man-db/d' /var/lib/dpkg/triggers/File
    cat >/etc/apt/apt.conf.d/00cubby <<'END'
APT::Sandbox::User "root";
Acquire::Languages "none";
Acquire::EnableSrvRecords "false";
Acquire::Retries::Delay "false";
APT::Keep-Downloaded-Packages "false";
DPkg::Pre-Install-Pkgs { "/.cubby/packages"; };
DPkg::Options { "--force-unsafe-io"; };
END
    touch "$ready"
}

# To upgrade a file dpkg first links to it, which the overlay refuses for one of the host's.
own_files() {
    while read -r archive; do
        [ -f "$archive" ] || continue
        /usr/bin/dpkg-query -L "$(dpkg-deb -f "$archive" Package)" 2>/dev/null | while read -r file; do
            if [ -f "$file" ] && [ ! -L "$file" ] && [ ! -O "$file" ]; then
                if cp --preserve=mode,timestamps "$file" "$file.cubby"; then mv -f "$file.cubby" "$file"; fi
            fi
        done
    done
}

changes=
asks=
for word; do
    case $name:$word in
    dpkg:-[irP] | dpkg:--install | dpkg:--unpack | dpkg:--remove | dpkg:--purge) changes=yes ;;
    dpkg:--add-architecture | dpkg:--configure) changes=yes ;;
    dpkg:-[lLsS] | dpkg:--list* | dpkg:--status | dpkg:--search | dpkg:--get-selections) asks=yes ;;
    dpkg:* | apt-cache:*) ;;
    *:install | *:reinstall | *:remove | *:purge | *:update | *:*upgrade | *:build-dep) changes=yes ;;
    pacman:-[SRU]* | zypper:in) changes=yes ;;
    esac
done

case $name in
packages)
    own_files
    exit
    ;;
apt* | dpkg) ;;
*)
    [ -z "$changes" ] || {
        echo "cubby: $name cannot change the host image. Install the package on the host, or use" \
            "an image, as with \`cubby image pull fedora\` and \`--image fedora\`." >&2
        exit 1
    }
    exec "/usr/bin/$name" "$@"
    ;;
esac

# Whoever brings a configuration of their own needs none of this.
if [ -n "${APT_CONFIG:-}" ] || [ "$name$changes$asks" = dpkg ]; then exec "/usr/bin/$name" "$@"; fi
if [ -n "$changes" ] && [ "$(id -u)" != 0 ]; then
    echo "E: $name needs to be root; run it with sudo, which asks for no password" >&2
    exit 100
fi
if [ ! -e "$ready" ]; then
    exec 9>/run/cubby-packages.lock
    flock 9
    [ -e "$ready" ] || set_up
    exec 9>&-
fi
if [ "$name" = dpkg ]; then
    [ -z "$changes" ] || printf '%s\n' "$@" | own_files
else
    case " $* " in
    *" install "* | *" build-dep "*)
        [ -n "$(find /var/lib/apt/lists -name '*_Packages*' -print -quit)" ] ||
            /usr/bin/apt-get -qq update >&2 || true
        ;;
    esac
fi
exec "/usr/bin/$name" "$@"
