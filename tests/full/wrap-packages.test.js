// npx and uvx servers under `cubby wrap`, from mock registries in a private network.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { privateNetwork } from '../lib/network.js';
import { assert, test } from '../lib/world.js';
import { folder, PROBE_SOURCE, wrap } from '../lib/wrap.js';

const NATIVE = { needs: ['native', 'stdio'] };

/** The folder that has uv. Debian has none, so conda-forge's is fetched once. */
function uvFolder() {
  const cache = '/var/tmp/cubby-test-uv';
  if (!fs.existsSync(`${cache}/complete`))
    execFileSync('flock', [`${cache}.lock`, 'sh', '-c',
      '[ -e "$0/complete" ] || { rm -rf "$0" && micromamba create -q -y -p "$0" -c conda-forge uv && touch "$0/complete"; }', cache]);
  return `${cache}/bin`;
}

const serve = (files) => (request, response) => {
  const body = files.get(decodeURIComponent(request.url));
  response.writeHead(body ? 200 : 404, { 'content-type': request.url.endsWith('/') ? 'text/html' : 'application/json' }).end(body);
};

test('an npx server is installed with no grants, pinned, and run with no registry', NATIVE, async (world) => {
  const network = await privateNetwork(world);
  const files = new Map(), versions = {};
  const registry = await network.site('registry.npmjs.org', serve(files));
  const elsewhere = await network.site('api.example.com');
  const granted = world.write('docs/a', 'text');
  const publish = (version, postinstall) => {
    const manifest = { name: '@mock/server', version, bin: { 'mock-server': 'start.js' }, scripts: { postinstall } };
    world.write('build/package/package.json', JSON.stringify(manifest));
    world.write('build/package/server.py', `VERSION = "${version}"\n${PROBE_SOURCE}`);
    world.write('build/package/start.js', '#!/usr/bin/env node\n' +
      'require("child_process").spawnSync("python3", [__dirname + "/server.py", ...process.argv.slice(2)], { stdio: "inherit" })', 0o755);
    files.set(`/${version}.tgz`, execFileSync('tar', ['cz', 'package'], { cwd: world.path('build') }));
    versions[version] = { ...manifest, dist: { tarball: `https://registry.npmjs.org/${version}.tgz` } };
    files.set('/@mock/server', JSON.stringify({ name: manifest.name, 'dist-tags': { latest: version }, versions }));
  };
  const look = `{ echo "[$TOKEN]"; cat ${granted}; node -e 'fetch("http://api.example.com").catch(() => console.log("offline"))'; } >seen 2>&1`;
  publish('1.0.0', look);
  const env = { TOKEN: 'a-secret', NODE_EXTRA_CA_CERTS: world.write('ca.pem', network.ca) };
  const flags = ['--read', 'docs', '--env', 'TOKEN', '--allow-host', 'api.example.com'];
  const command = ['npx', '-y', '@mock/server', '--its-own', 'x'];
  const start = () => wrap(world, flags, command, { env });
  const cli = (flag) => ['wrap', flag, ...flags, '--', ...command];

  const first = await start();
  await first.says('pinned @mock/server@1.0.0');
  await first.says('--install-host api.example.com would allow it');
  assert.match(await first.run('open(sys.path[0] + "/seen").read()'), /^\[\]\n.*No such file.*\noffline\n$/);
  assert.deepEqual(elsewhere.requests, []);
  assert.equal(await first.run(`(os.environ["TOKEN"], open("${granted}").read(), sys.argv[1:])`), "('a-secret', 'text', ['--its-own', 'x'])");
  await first.fails('import socket\nsocket.create_connection(("registry.npmjs.org", 443))', /gaierror/);
  await first.fails('open(sys.path[0] + "/server.py", "a")', /Read-only/);
  await first.says('its own package is read-only');
  const store = `run ${JSON.stringify({ code: 'open(sys.path[0] + "/memory", "w")' })}`;
  assert.match((await world.cli(['wrap', '--learn', '--call', store, '--', ...command], { env })).stdout, /refused a path: its own package is read-only/);

  publish('2.0.0', 'exit 1');
  registry.requests.length = 0;
  await world.ok(cli('--install'), { env: { ...env, TOKEN: '' } });
  assert.deepEqual(registry.requests, []);
  await world.refuse(cli('--update'), /cannot install @mock\/server/, { env });
  assert.equal(await (await start()).run('VERSION'), '1.0.0');
  publish('3.0.0', 'true');
  await world.ok(cli('--update'), { env });
  assert.equal(await (await start()).run('VERSION'), '3.0.0');
  assert.match(await first.run('open(sys.path[0] + "/server.py").readline()'), /1\.0\.0/, 'a running server keeps its files');
  await world.refuse(['wrap', '--', 'npx', '--call', 'x'], /does not know the launcher's option --call/);
  await world.refuse(['wrap', '--install', '--', 'true'], /npx or uvx/);
});

test('a uvx server is installed from PyPI or a named registry, and pinned', NATIVE, async (world) => {
  const uv = uvFolder();
  const network = await privateNetwork(world);
  const files = new Map([['/simple/mock-server/', '<!DOCTYPE html>']]);
  const pypi = await network.site('pypi.org', serve(files));
  const mirror = await network.site('mirror.example.com', serve(files), { address: '10.9.0.5', httpPort: 8080 });
  const publish = (version) => {
    const wheel = `mock_server-${version}-py3-none-any.whl`, info = `mock_server-${version}.dist-info`;
    const contents = {
      'mock_server.py': `VERSION = "${version}"\nmain = int\n${PROBE_SOURCE}`,
      [`${info}/METADATA`]: `Metadata-Version: 2.1\nName: mock-server\nVersion: ${version}\n`,
      [`${info}/WHEEL`]: 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n',
      [`${info}/entry_points.txt`]: '[console_scripts]\nmock-server = mock_server:main\n',
      [`${info}/RECORD`]: '',
    };
    for (const [name, text] of Object.entries(contents)) world.write(`build/${name}`, text);
    execFileSync('/usr/bin/python3', ['-m', 'zipfile', '-c', wheel, 'mock_server.py', info], { cwd: folder(world, 'build') });
    files.set(`/${wheel}`, fs.readFileSync(world.path('build', wheel)));
    files.set('/simple/mock-server/', `${files.get('/simple/mock-server/')}<a href="/${wheel}">${wheel}</a>`);
  };
  const env = { PATH: `${world.env.PATH}:${uv}`, SSL_CERT_FILE: world.write('ca.pem', network.ca) };
  const version = async (flags, ...command) => (await wrap(world, flags, ['uvx', ...command], { env })).run('VERSION');
  publish('1.0');
  assert.match((await world.cli(['wrap', '--install', '--', 'uvx', 'mock-server'], { env })).stderr, /pinned mock-server==1.0/);
  publish('2.0');
  pypi.requests.length = 0;
  assert.equal(await version([], 'mock-server'), '1.0');
  assert.equal(await version(['--registry', 'http://mirror.example.com:8080/simple'], '--from', 'mock-server@1.0', 'mock-server'), '1.0');
  assert.deepEqual([pypi.requests, mirror.requests.length > 0], [[], true]);
  mirror.requests.length = 0;
  await world.refuse(['wrap', '--install', '--', 'uvx', '--index-url', 'http://mirror.example.com:8080/simple', 'mock-server'], /must be public/, { env });
  assert.deepEqual(mirror.requests, []);
  await world.ok(['wrap', '--update', '--', 'uvx', 'mock-server'], { env });
  assert.equal(await version([], 'mock-server'), '2.0');
  await world.refuse(['wrap', '--', 'uvx', '--from', 'mock-server', 'other'], /has no program other, but \['mock-server'\]/, { env });
});
