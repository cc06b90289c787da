#!/bin/sh
# Builds and runs the program on stdin, in the language $1. It is built in a folder of its own, so
# that messages name a plain main.c, and runs in the workspace. install.sh fills $libraries.
libraries=$HOME/.cubby
build=$(mktemp -d) || exit 125
trap 'rm -rf "$build"' EXIT
# The code gets the signal too. Waiting for it lets it clean up, and this script after it.
trap 'exit 143' TERM

# compile COMPILER FILE OPTION...
compile() {
    compiler=$1 file=$2
    shift 2
    cat >"$build/$file"
    # shellcheck disable=SC2046 # The file holds options, one a line.
    (cd "$build" && "$compiler" "$@" -O2 -pthread -o main "$file" -Wl,--as-needed \
        $(cat "$libraries/apt/options" 2>/dev/null) -lm) || exit
    # By lines, so that a crash or a timeout loses nothing that was printed.
    if command -v stdbuf >/dev/null; then stdbuf -oL "$build/main"; else "$build/main"; fi
}

run_c() {
    compile cc main.c
}

run_cpp() {
    compile c++ main.cpp -std=gnu++20
}

run_go() {
    cat >"$build/main.go"
    cp "$libraries/go/go.mod" "$libraries/go/go.sum" "$build" 2>/dev/null
    (cd "$build" && go build -o main main.go) && "$build/main"
}

run_rust() {
    cat >"$build/main.rs"
    (cd "$build" && rustc --edition 2021 -O main.rs) && "$build/main"
}

run_java() {
    cat >"$build/source"
    # javac wants a public class in a file of its name.
    public='public +((final|abstract|sealed) +)*(class|enum|record|interface)'
    name=$(sed -nE "s/^([^/\"]*[;}])?[[:space:]]*$public +([[:alnum:]_]+).*/\\5/p" "$build/source" | sed q)
    file=${name:=Main}.java jars="$libraries/maven/*"
    mv "$build/source" "$build/$file"
    (cd "$build" && javac -J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -encoding UTF-8 -proc:none \
        -cp "$jars" -d classes "$file") || exit
    # The entry is a class with a method that takes String[]; of several, the public one.
    entries=$(cd "$build/classes" && grep -rlF '([Ljava/lang/String;)V' . | sed 's/^..//; s/.class$//')
    entry=$(printf '%s\n' "$entries" | grep -E "(^|/)$name\$" || printf '%s\n' "$entries" | sed q)
    java -XX:+UseSerialGC -cp "$build/classes:$jars" "${entry:-$name}"
}

run_ruby() {
    cat >"$build/main.rb"
    echo 'STDOUT.sync = true' >"$build/sync.rb"
    ruby -r "$build/sync.rb" "$build/main.rb"
}

run_r() {
    cat >"$build/main.R"
    printf '%s' "$CUBBY_RUNNER" >"$build/runner.R"
    unset CUBBY_RUNNER
    CUBBY_SOURCE=$build/main.R R_LIBS=$libraries/cran${R_LIBS:+:$R_LIBS} Rscript "$build/runner.R"
}

run_bash() {
    cat >"$build/main.sh"
    bash "$build/main.sh"
}

"run_$1"
