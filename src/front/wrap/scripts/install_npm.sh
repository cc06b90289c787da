#!/bin/sh
# install_npm.sh COMMAND SPEC...: installs into the working directory, and prints as JSON the program
# to run and what was pinned. An empty COMMAND is the package's own, chosen as npx would.
set -eu
command=$1
shift
echo '{"private": true}' >package.json
"$INSTALLER" install --save-exact --no-audit --no-fund --no-update-notifier -- "$@" >&2
exec node - "$command" <<'END'
const fs = require('fs'), path = require('path');
const read = (file) => JSON.parse(fs.readFileSync(file, 'utf8'));
const packages = Object.keys(read('package.json').dependencies).map((name) => read(`node_modules/${name}/package.json`));
let command = process.argv[2];
if (!command) {
  const { name, bin = {} } = packages[0], short = path.basename(name);
  const programs = typeof bin === 'string' ? { [short]: bin } : bin;
  const only = new Set(Object.values(programs)).size === 1 && Object.keys(programs)[0];
  command = short in programs ? short : only;
  if (!command) {
    console.error(`${name} has the programs [${Object.keys(programs)}]; choose one with npx --package ${name} PROGRAM`);
    process.exit(1);
  }
}
console.log(JSON.stringify({ command, pinned: packages.map(({ name, version }) => `${name}@${version}`).join(' ') }));
END
