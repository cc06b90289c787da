import fs from 'node:fs';
import { coder, nodeFlags, notes } from '../lib/code.js';
import { busybox, debianArchive, file, importLayers } from '../lib/images.js';
import { privateNetwork } from '../lib/network.js';
import * as repositories from '../lib/repositories.js';
import { assert, eventually, test } from '../lib/world.js';

const PATIENT = { wait_seconds: 170 };
const MANAGERS = {
  pip: { language: 'python', hosts: ['pypi.org'], library: 'greet>=1', missing: 'nothing',
    code: 'import greet, matplotlib; print(greet.TEXT)' },
  npm: { language: 'javascript', hosts: ['registry.npmjs.org'], library: 'greet@1', missing: 'nothing',
    code: 'console.log(require("greet").text === (await import("greet")).text && require("greet").text)' },
  maven: { language: 'java', hosts: ['maven.example'], env: ['CUBBY_MAVEN_URL=http://maven.example'],
    library: 'org.example:greet', missing: 'org.example:corrupt:1.0', complaint: /does not match its checksum/,
    code: 'class A { public static void main(String[] args) { System.out.println(greet.Greet.text()); } }' },
  apt: { language: 'cpp', hosts: ['apt.example'], env: ['CUBBY_APT_SOURCE=deb [trusted=yes] http://apt.example ./'],
    library: 'libgreet-dev', missing: 'nothing',
    code: '#include <cstdio>\n#include <greet.h>\nextern "C" char *zlibVersion();\nint main() { std::puts(greet()); return !zlibVersion(); }' },
  go: { language: 'go', hosts: ['proxy.golang.org'], env: ['GOSUMDB=off'], library: 'example.com/greet',
    missing: 'example.com/nothing',
    code: 'package main\nimport ("fmt"; "example.com/greet")\nfunc main() { fmt.Println(greet.Text) }' },
  gem: { language: 'ruby', hosts: ['rubygems.org', 'index.rubygems.org'], library: 'greet:1.0', missing: 'nothing',
    code: 'require "greet"; puts GREETING' },
  cran: { language: 'r', hosts: ['cloud.r-project.org'], library: 'greet', missing: 'nothing',
    code: 'stopifnot(nzchar(system.file(package = "ggplot2"))); writeLines(greet::text())' },
};

/** Serves a manager's repository. While `gate.hold` is set, requests get no answer. */
async function serve(world, manager) {
  const { hosts, env = [] } = MANAGERS[manager];
  const [folder, work] = [world.path('site'), world.path('work')];
  for (const one of [folder, work]) fs.mkdirSync(one);
  repositories[manager](folder, work, `https://${hosts[0]}`);
  const network = await privateNetwork(world);
  const gate = { hold: null };
  const site = await network.site(hosts, async (request, response) => {
    await gate.hold;
    const file = folder + decodeURIComponent(request.url.split('?')[0]).replace(/\/$/, '/index.html');
    if (!fs.statSync(file, { throwIfNoEntry: false })?.isFile()) return response.writeHead(404).end();
    const type = file.endsWith('.html') ? 'text/html' : 'application/octet-stream';
    return response.writeHead(200, { 'content-type': type }).end(fs.readFileSync(file));
  });
  const flags = [...nodeFlags(), ...network.trustOnHost().trustFlags(), ...env.flatMap((one) => ['--env', one])];
  return { site, gate, flags, network };
}

for (const [manager, { language, library, missing, complaint = /nothing/, code }] of Object.entries(MANAGERS)) {
  test(`${manager} installs a library and its dependency, into that sandbox alone`, async (world) => {
    const { flags } = await serve(world, manager);
    const server = await world.mcp(flags);
    const box = await server.create();
    const run = coder(box, language);
    assert.notEqual((await run(code, PATIENT)).exit_code, 0);
    assert.equal((await run.ok(code, { libraries: [library], ...PATIENT })).stdout, 'hello\n');

    const failed = await run(code, { libraries: [missing], ...PATIENT });
    assert.deepEqual([failed.phase, failed.exit_code > 0], ['install', true]);
    assert.match(failed.stderr, complaint);
    assert.match(notes(failed), /the code did not run/);
    assert.equal(await box.sh('ls -A'), '');
    assert.notEqual((await coder(server, language)(code, PATIENT)).exit_code, 0);
  });
}

test('where the system is writable, apt really installs, and the library is linked', async (world) => {
  const { flags } = await serve(world, 'apt');
  await world.ok(['image', 'import', debianArchive(), 'debian']);
  const box = await (await world.mcp([...flags, '--allow-host', '*'])).create({ image: 'debian' });
  // The image has no compiler. This one builds a program that prints the compiler's arguments.
  const content = '#!/bin/sh\nprintf "#!/bin/sh\\necho %s\\n" "$*" > main; chmod +x main\n';
  await box.call('sandbox_write_files', { files: [{ path: '/usr/local/bin/c++', content, executable: true }] });
  assert.match((await coder(box, 'cpp').ok('', { libraries: ['libgreet-dev'], ...PATIENT })).stdout, / -lgreet /);
  assert.match(await box.sh('dpkg -s libword-dev; test -e /usr/include/greet.h'), /install ok installed/);
});

test('only the install reaches the registry, and it runs outside the time limit', async (world) => {
  const { site, gate, flags } = await serve(world, 'pip');
  const server = await world.mcp(flags);
  const box = await server.create();
  const run = coder(box);
  const fetch = 'import urllib.request; urllib.request.urlopen("https://pypi.org/simple/word/?from-code", timeout=20).status';
  await run.ok('1');

  let release;
  gate.hold = new Promise((resolve) => { release = resolve; });
  const progress = [];
  const installing = run(`import greet; print(greet.TEXT)\n${fetch}`, { libraries: ['greet'], timeout_seconds: 3, ...PATIENT },
    { onprogress: (news) => progress.push(news.message) });
  await eventually(() => site.requests.length && progress.length > 4, 'the install to outlast the time limit', 120_000);
  assert.match((await box.call('sandbox_run', { args: ['python3', '-c', fetch] })).stderr, /URLError/);
  release();
  const outcome = await installing;
  assert.deepEqual([outcome.stdout, outcome.exit_code, outcome.phase], ['hello\n', 1, undefined]);
  assert.match(progress[0], /Installing/);
  assert.ok(!site.requests.some((request) => request.includes('from-code')));
  assert.equal((await server.call('sandbox_list')).sandboxes[0].network, 'none');
  assert.equal(await coder(server).value(fetch, { network: 'web' }), '200');
});

test('a slow install becomes a job, and a cancelled one is stopped', async (world) => {
  const { site, gate, flags } = await serve(world, 'pip');
  const server = await world.mcp(flags);
  let release;
  gate.hold = new Promise((resolve) => { release = resolve; });

  const box = await server.create();
  const cancel = new AbortController();
  const cancelled = assert.rejects(coder(box)('1', { libraries: ['greet'], ...PATIENT },
    { signal: cancel.signal, onprogress: (news) => news.progress > 0 && site.requests.length && cancel.abort() }));
  await cancelled;
  await eventually(async () => (await box.run('pgrep python3')).exit_code === 1, 'pip to be stopped');

  const slow = await coder(server)('open("ran", "w")', { libraries: ['greet'], wait_seconds: 0.2 });
  assert.deepEqual([slow.status, slow.phase], ['running', 'install']);
  release();
  const kept = server.use(slow.sandbox_id);
  assert.equal((await kept.call('sandbox_check', { job_id: slow.job_id, ...PATIENT })).exit_code, 0);
  assert.equal(await coder(kept).value('import greet, os; greet.TEXT, os.listdir()'), "('hello', [])");
});

test("a mirror is granted when the operator names it, and not when an image does", async (world) => {
  const network = await privateNetwork(world);
  const site = await network.site('mirror.example');
  const variable = 'GOPROXY=http://mirror.example/';
  const go = file('bin/go', '#!/bin/sh\n[ $1 != get ] || busybox wget -q -O - $GOPROXY\n', { mode: 0o755 });
  await importLayers(world, 'tiny', [[...busybox(), go]], { env: [variable] });
  const request = { code: '', language: 'go', libraries: ['example.com/greet'], ...PATIENT };
  const refused = await (await world.mcp(['--image', 'tiny'])).call('sandbox_run_code', request);
  assert.deepEqual([refused.phase, site.requests], ['install', []]);
  await (await world.mcp(['--image', 'tiny', '--env', variable])).call('sandbox_run_code', request);
  assert.deepEqual(site.requests, ['GET mirror.example/']);
});

test("an install stays within the operator's ceiling", async (world) => {
  const { site, flags } = await serve(world, 'pip');
  const request = { code: 'import greet', libraries: ['greet'], ...PATIENT };
  for (const ceiling of [['--network', 'none'], ['--allow-host', 'other.example']]) {
    const server = await world.mcp([...flags, ...ceiling]);
    await server.refuse('sandbox_run_code', request, /^denied: cannot install libraries/);
    assert.deepEqual(await server.call('sandbox_list'), { sandboxes: [] });
  }
  assert.deepEqual(site.requests, []);
  assert.equal((await (await world.mcp([...flags, '--allow-host', 'pypi.org'])).call('sandbox_run_code', request)).exit_code, 0);
});
