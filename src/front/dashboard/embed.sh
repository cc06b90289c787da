#!/bin/sh
# Prints C that defines the page's style and script, each joined from the files in the order given.
# The modules become one by losing their imports and exports, so a top-level name must be unique
# among them, and an import must fit on a line. Indentation and comments on their own lines go too.
set -eu

# define NAME EXTENSION FILE...
define() {
    echo "const char $1[] ="
    extension=$2
    shift 2
    for file; do
        case $file in
        *."$extension") sed -e 's/^ *//' -e '/^import /d' -e 's/^export //' -e '/^\/\//d' \
            -e '/^\/\*.*\*\/$/d' -e '/^\/\*\*$/,/^\*\/$/d' -e '/^$/d' "$file" ;;
        esac
    done | od -An -v -tx1 | sed 's/ /\\x/g; s/.*/"&"/'
    echo ';'
}

echo '#include "front/dashboard/page.h"'
define page_style css "$@"
define page_script js "$@"
