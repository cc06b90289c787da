#!/bin/sh
# Installs the libraries $2... with the manager $1. Nothing goes in the workspace, which may be a
# project, and nothing needs /usr to be writable. run.sh and the runners look in the same places.
set -eu
manager=$1
shift
mkdir -p "$HOME/.cubby/$manager"
cd "$HOME/.cubby/$manager"

need() {
    command -v "$1" >/dev/null && return
    echo "This image has no $1. Add it (on Debian: apt-get install $2), or use another image." >&2
    exit 127
}

# `test -w` knows nothing of Landlock.
can_write() {
    probe=$(mktemp "$1/.cubby-XXXXXX" 2>/dev/null) && rm "$probe"
}

install_pip() {
    # Python would prefer a pip.py in the current folder, so that folder is a new one.
    empty=$(mktemp -d)
    trap 'rm -rf "$empty"' EXIT
    cd "$empty"
    python3 -c 'import pip' 2>/dev/null || need pip3 python3-pip
    python3 -m pip install --no-input --progress-bar off --no-warn-script-location -- "$@"
}

install_npm() {
    need npm npm
    [ -e package.json ] || echo '{ "private": true }' >package.json
    npm install --prefix "$PWD" --no-audit --no-fund --no-update-notifier -- "$@"
    # Node searches every folder above a file, so this serves the whole sandbox.
    [ -e /node_modules ] || ! can_write / || ln -s "$PWD/node_modules" /node_modules
}

install_maven() {
    printf '%s' "$CUBBY_HELPER" >MavenFetch.java
    java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC MavenFetch.java \
        "${CUBBY_MAVEN_URL:-https://repo.maven.apache.org/maven2}" "$@"
}

install_go() {
    [ -e go.mod ] || go mod init sandbox 2>/dev/null
    go get -- "$@"
}

install_gem() {
    gem install --user-install --no-document --conservative \
        ${CUBBY_GEM_URL:+--clear-sources --source "$CUBBY_GEM_URL"} "$@"
}

# install.packages() only warns when it fails, hence the check after it.
install_cran() {
    R_LIBS=$PWD${R_LIBS:+:$R_LIBS} Rscript -e '
        absent <- function(names) Filter(function(name) system.file(package = name) == "", names)
        wanted <- absent(commandArgs(TRUE))
        options(warn = 1)
        mirror <- Sys.getenv("CUBBY_CRAN_URL", "https://cloud.r-project.org")
        if (length(wanted)) install.packages(wanted, lib = getwd(), repos = mirror)
        if (length(absent(wanted))) stop("not installed: ", toString(absent(wanted)))' "$@"
}

apt_source() {
    if [ -n "${CUBBY_APT_SOURCE:-}" ]; then
        echo "$CUBBY_APT_SOURCE"
        return
    fi
    # shellcheck source=/dev/null
    . /etc/os-release
    keys="[signed-by=/usr/share/keyrings/$ID-archive-keyring.gpg]"
    case $ID-$(dpkg --print-architecture) in
    debian-*) echo "deb $keys http://deb.debian.org/debian $VERSION_CODENAME main" ;;
    ubuntu-amd64) echo "deb $keys http://archive.ubuntu.com/ubuntu $VERSION_CODENAME main universe" ;;
    ubuntu-*) echo "deb $keys http://ports.ubuntu.com $VERSION_CODENAME main universe" ;;
    *) echo "Set CUBBY_APT_SOURCE to a line of sources.list for $ID." >&2 && exit 1 ;;
    esac
}

# Reads the paths of packages' files, and notes how to link the libraries among them.
note_libraries() {
    sed -nE 's,^\.?(/usr)?/lib(/[^/]*-linux-[^/]*)?/lib([^/]+)\.(so|a)$,-l\3,p' | sort -u >>options
}

# Where the system is read-only, packages are unpacked here instead, and their scripts do not run.
unpack_packages() {
    mkdir -p state/lists/partial cache/archives/partial empty root
    : >state/status
    apt_source >sources.list
    cat >apt.conf <<END
Dir::State "$PWD/state"; Dir::State::status "$PWD/state/status"; Dir::Cache "$PWD/cache";
Dir::Etc "$PWD"; Dir::Etc::Parts "$PWD/empty"; Dir::Etc::SourceParts "$PWD/empty";
Dir::Etc::PreferencesParts "$PWD/empty"; Dir::Etc::TrustedParts "$PWD/empty";
APT::Sandbox::User "root"; APT::Install-Recommends "false"; Acquire::Languages "none";
END
    export APT_CONFIG="$PWD/apt.conf"
    apt-get -q update --error-on=any
    apt-get -qq --simulate install -- "$@" >plan
    # There is no package database to ask, but every installed package has a folder of documents.
    sed -nE 's/^Inst ([^ ]+) \(([^ ]+).*/\1 \2/p' plan | while read -r name version; do
        [ -e "/usr/share/doc/$name" ] || [ -e "root/usr/share/doc/$name" ] || echo "$name=$version"
    done | xargs -r apt-get -q download
    for archive in *.deb; do
        [ -e "$archive" ] || continue
        dpkg-deb --vextract "$archive" root | note_libraries
        rm "$archive"
    done
    # A link to a library may lead to the other side: the system's, or this folder's.
    find root -name '*.so' -xtype l | while read -r link; do
        target=$(realpath -ms "$(dirname "/${link#root/}")/$(readlink "$link")")
        case $(readlink "$link") in /*) target=$(readlink "$link") ;; esac
        if [ -e "root$target" ]; then ln -sf "$PWD/root$target" "$link"; else ln -sf "$target" "$link"; fi
    done
    system=$(cc -print-multiarch)
    # shellcheck disable=SC2046 # One option a line.
    printf '%s\n' "-I$PWD/root/usr/include" "-I$PWD/root/usr/include/$system" \
        -Wl,--disable-new-dtags $(for folder in "usr/lib/$system" "lib/$system" usr/lib; do
            echo "-L$PWD/root/$folder" "-Wl,-rpath,$PWD/root/$folder"
        done) >>options
}

install_apt() {
    need apt-get apt
    if can_write /usr && can_write /var/lib/dpkg; then
        [ -z "${CUBBY_APT_SOURCE:-}" ] || apt_source >/etc/apt/sources.list.d/cubby.list
        apt-get -q update
        apt-get -q install -y --no-install-recommends --no-remove -- "$@"
    else
        unpack_packages "$@"
    fi
    for name; do dpkg -L "${name%%=*}" 2>/dev/null || true; done | note_libraries
}

"install_$manager" "$@"
