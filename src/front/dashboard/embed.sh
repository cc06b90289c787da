#!/bin/sh
# embed.sh MAIN.JS OUTPUT DEPFILE: writes C that defines the page's style and script.
set -eu
web=$(cd "$(dirname "$1")" && pwd)
stamp=$web/node_modules/.installed
if ! cmp -s "$web/package-lock.json" "$stamp"; then
    (cd "$web" && npm ci --no-audit --no-fund --ignore-scripts >&2)
    cp "$web/package-lock.json" "$stamp"
fi
echo "$2: $(printf '%s\n' "$web"/*.js "$web"/*.css | sed 's/ /\\ /g' | tr '\n' ' ')" >"$3"

# define NAME FILE OPTION...
define() {
    name=$1 file=$2
    shift 2
    text=$("$web/node_modules/.bin/esbuild" "$web/$file" --bundle --minify --log-level=warning "$@")
    echo "const char ${name}[] ="
    printf '%s' "$text" | od -An -v -tx1 | sed 's/ /\\x/g; s/.*/"&"/'
    echo ';'
}

exec >"$2"
echo '#include "front/dashboard/page.h"'
define page_style main.css
define page_script main.js --format=esm "--banner:js=/* This includes xterm.js.
$(cat "$web/node_modules/@xterm/xterm/LICENSE") */"
