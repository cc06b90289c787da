// Plots and libraries need large packages, and are in full/profiles.test.js.
import fs from 'node:fs';
import { file, importLayers, mockRegistry, ociImage } from '../lib/images.js';
import { privateNetwork } from '../lib/network.js';
import { SEQUENCES, keepsLibraries, llm, recordOf, shellRuby, signatures } from '../lib/profiles.js';
import { assert, eventually, test } from '../lib/world.js';

const LANGUAGES = ['python', 'java', 'javascript', 'cpp', 'go', 'ruby', 'r'];

test('a typical sequence', (world) => SEQUENCES['llm-sandbox'](world));

test('the tools, the languages and the resource', async (world) => {
  const server = await llm(world);
  assert.equal(server.client.getServerVersion().name, 'llm-sandbox');
  assert.deepEqual(await signatures(server), {
    execute_code: 'code language="python" libraries=null:0-100 timeout=30',
    get_supported_languages: '',
    get_language_details: 'language',
  });
  assert.deepEqual(await server.ask('get_supported_languages'), LANGUAGES);
  assert.match((await server.ask('get_language_details', { language: 'cobol' })).error, /cobol.*python, java/);
  const [{ uri, name, mimeType }] = (await server.client.listResources()).resources;
  assert.deepEqual([uri, name, mimeType], ['sandbox://languages', 'language_details', 'text/plain']);
  const all = JSON.parse((await server.client.readResource({ uri })).contents[0].text);
  assert.deepEqual(Object.keys(all), LANGUAGES);
  assert.deepEqual(Object.keys(all.go), ['version', 'package_manager', 'preinstalled_libraries', 'use_cases', 'visualization_support', 'examples']);
  assert.deepEqual(LANGUAGES.filter((key) => all[key].visualization_support), ['python', 'r']);
  await world.refuse(['mcp', '--profile', 'other'], /no profile 'other'; use llm-sandbox/);
});

test('failures are exit code 1, and only a schema violation is isError', async (world) => {
  const server = await llm(world);
  for (const [args, pattern] of [[{ language: 'cobol' }, /Unsupported language/], [{ libraries: ['--pre'] }, /not the name of a library/]]) {
    const outcome = await server.execute('print(1)', args);
    assert.deepEqual([outcome.exit_code, outcome.stdout], [1, '']);
    assert.match(outcome.stderr, pattern);
  }
  await server.refuse('execute_code', {}, /^Error executing tool execute_code: code is required/);
  await server.refuse('sandbox_run', {}, /no tool 'sandbox_run'/);
  assert.equal(await server.prints('print(1)', { language: 'PYTHON', timeout: '0', libraries: '[]', unknown: 1 }), '1\n');
  assert.match((await server.execute('\n\n1 / 0')).stderr, /line 3/);
  assert.equal(await server.prints('import os; os.write(1, b"a\\xffb")'), 'a\ufffdb');
  const flood = await server.execute('import os\nfor fd in 1, 2: os.write(fd, b"\\1" * 3000000)');
  assert.match(flood.stderr, /output was too long/);
});

test('a timeout keeps the output so far, and leaves nothing', async (world) => {
  const server = await llm(world, {}, ['--max-timeout', '20']);
  const outcome = await server.execute('import time; print("so far"); time.sleep(600)', { timeout: 4 });
  assert.deepEqual([outcome.exit_code, outcome.stdout], [1, 'so far\n']);
  assert.match(outcome.stderr, /timed out after 4 seconds/);
  await eventually(() => !world.processes().some((one) => one.name.startsWith('python')), 'the code to be gone');
  assert.match((await server.execute('1', { timeout: 21 })).stderr, /maximum of 20 seconds/);
});

test('the web is on unless SANDBOX_NETWORK_MODE is none', async (world) => {
  const site = await (await privateNetwork(world)).site('site.example');
  const fetch = 'import urllib.request; print(urllib.request.urlopen("http://site.example").status)';
  const offline = await (await llm(world, { SANDBOX_NETWORK_MODE: 'none' })).execute(fetch);
  assert.match(offline.stderr, /connection to site.example was blocked/);
  assert.deepEqual(site.requests, []);
  assert.equal(await (await llm(world, { SANDBOX_NETWORK_MODE: 'bridge' })).prints(fetch), '200\n');
});

test('restrictions are enforced', async (world) => {
  const probe = `import os, re
status = open("/proc/self/status").read()
print(*re.findall(r"(?:CapEff|NoNewPrivs):\\s+0*(\\w+)", status), os.environ.get("CUBBY_CRAN_URL"))
for path in "/etc/x", "/tmp/x", "x":
    try: open(path, "w"); print("wrote", path)
    except OSError: pass`;
  assert.equal(await (await llm(world)).prints(probe), '4fb 1 None\nwrote /etc/x\nwrote /tmp/x\nwrote x\n');
  assert.match(await (await llm(world, { SANDBOX_CAP_DROP: 'CAP_CHOWN, net_raw', SANDBOX_PRIVILEGED: 'No' })).prints(probe), /^4fa /);
  const hardened = await llm(world, { SANDBOX_CAP_DROP: 'ALL', SANDBOX_READ_ONLY: 'ON', SANDBOX_SECURITY_OPT: 'no-new-privileges', R_REPO: 'https://cran.example' });
  assert.equal(await hardened.prints(probe), '0 1 https://cran.example\nwrote /tmp/x\nwrote x\n');
});

test('restrictions bind what a library runs as it is installed', async (world) => {
  const gem = '#!/bin/sh\n(umask 777; echo >/root/shut)\n{ touch /bin/planted && echo wrote; read -r _ </root/shut && echo read; } >/root/did 2>/dev/null\nexit 0\n';
  await importLayers(world, 'ruby', [shellRuby(), [file('bin/gem', gem, { mode: 0o755 })]]);
  const did = async (env) => (await llm(world, env, ['--image', 'ruby'])).prints('cat /root/did; cd /sandbox', { language: 'ruby', libraries: ['any'] });
  assert.equal(await did({}), 'wrote\nread\n');
  assert.equal(await did({ SANDBOX_READ_ONLY: 'true' }), 'read\n');
  assert.equal(await did({ SANDBOX_CAP_DROP: 'ALL', COMMIT_CONTAINER: 'false' }), 'wrote\n');
});

test('memory and CPUs are limited, and the first of two names wins', async (world) => {
  const greedy = 'import time; a = b"x" * (300 << 20); time.sleep(20)';
  for (const env of [{ SANDBOX_MEM_LIMIT: '64m', SANDBOX_MEMORY: '4g' }, { SANDBOX_MEMORY: '64m' }]) {
    assert.match((await (await llm(world, env)).execute(greedy)).stderr, /reached its memory limit/);
  }
  for (const [env, millis] of [[{ SANDBOX_CPU_COUNT: '1', SANDBOX_CPUS: '2' }, 1000], [{ SANDBOX_CPUS: '2.0' }, 2000]]) {
    const server = await llm(world, env);
    await eventually(() => !world.stored('sandboxes').length, 'earlier sandboxes to end');
    server.execute('import time; time.sleep(60)').catch(() => {});
    const [id] = await eventually(() => world.stored('sandboxes').length && world.stored('sandboxes'), 'the sandbox');
    assert.equal(recordOf(world, id).cpu_millis, millis);
    await server.close();
  }
});

test('a setting that cannot be kept fails each call', async (world) => {
  for (const [env, pattern, flags] of [
    [{ BACKEND: 'lxc' }, /BACKEND is 'lxc'/],
    [{ SANDBOX_NETWORK_MODE: 'host' }, /SANDBOX_NETWORK_MODE.*--network nat/],
    [{ SANDBOX_PRIVILEGED: 'yes' }, /no privileged sandboxes/],
    [{ SANDBOX_READ_ONLY: 'maybe' }, /SANDBOX_READ_ONLY: 'maybe'/],
    [{ SANDBOX_CAP_DROP: 'FLYING' }, /SANDBOX_CAP_DROP has 'FLYING'/],
    [{ SANDBOX_SECURITY_OPT: 'apparmor=strict' }, /only a container engine/],
    [{ SANDBOX_MEMORY: 'lots' }, /SANDBOX_MEMORY: 'lots' is not a size/],
    [{ SANDBOX_CPU_COUNT: '1.5' }, /SANDBOX_CPU_COUNT: '1.5'/],
    [{ SANDBOX_CPUS: '0' }, /SANDBOX_CPUS/],
    [{ SANDBOX_MEMORY: '1g' }, /--memory and SANDBOX_MEMORY set the same thing/, ['--memory', '2g']],
  ]) {
    const outcome = await (await llm(world, env, flags)).execute('print("ran")');
    assert.deepEqual([outcome.exit_code, outcome.stdout], [1, '']);
    assert.match(outcome.stderr, pattern);
  }
});

test('BACKEND, DOCKER_HOST, KUBECONFIG and NAMESPACE choose the engine', async (world) => {
  const config = { 'current-context': 'mine', contexts: [{ name: 'mine', context: {} }] };
  for (const name of ['docker', 'podman', 'kubectl']) {
    world.write(`bin/${name}`, `#!/bin/sh\necho "${name} $* $DOCKER_HOST $KUBECONFIG" >>${world.dir}/calls\n[ "$1" != config ] || exec echo '${JSON.stringify(config)}'\necho refused >&2\nexit 1\n`, 0o755);
  }
  for (const [env, pattern] of [
    [{ DOCKER_HOST: `unix://${world.dir}/engine` }, /^docker .*sandbox-python-311-bullseye.* unix:.*engine/m],
    [{ BACKEND: 'podman' }, /^podman /],
    [{ BACKEND: 'micromamba' }, /^docker .*mambaorg\/micromamba/m],
    [{ BACKEND: 'kubernetes', NAMESPACE: 'agents', KUBECONFIG: world.write('kube.yaml', '') }, /^kubectl .*agents.*kube.yaml/m],
  ]) {
    const calls = world.write('calls', '');
    const server = await llm(world, { ...env, PATH: `${world.path('bin')}:${world.env.PATH}` });
    assert.equal((await server.execute('print(1)')).exit_code, 1);
    await server.close();
    assert.match(fs.readFileSync(calls, 'utf8'), pattern);
  }
});

test('COMMIT_CONTAINER keeps libraries, and nothing else', async (world) => {
  await importLayers(world, 'ruby', [shellRuby()]);
  await keepsLibraries(world, { CUBBY_IMAGE: 'ruby' });
});

test('KEEP_TEMPLATE=false removes an image that the call pulled', async (world) => {
  const registry = await mockRegistry(world, { 'ruby:1': ociImage([shellRuby()]) });
  const run = async (env) => {
    const server = await llm(world, env, ['--image', `${registry.host}/ruby:1`]);
    assert.equal(await server.prints('echo from the image', { language: 'ruby' }), 'from the image\n');
    return JSON.parse(await world.ok(['image', 'list', '--json'])).images.length;
  };
  assert.deepEqual([await run({ KEEP_TEMPLATE: 'false' }), await run({}), await run({ KEEP_TEMPLATE: 'false' })], [0, 1, 1]);
});
