import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { serveHttp } from '../lib/http.js';
import { busybox, file, importLayers, link } from '../lib/images.js';
import { privateNetwork } from '../lib/network.js';
import { SEQUENCES, jsonLines, recordOf, signatures, vm } from '../lib/profiles.js';
import { assert, eventually, test } from '../lib/world.js';

const auditOf = (world) => jsonLines(`${world.state}/vm-sandbox-audit.jsonl`);
const prefixed = (env) => Object.fromEntries(Object.entries(env).map(([name, value]) => [`VMSANDBOX_${name}`, value]));
const start = (world, env = {}, flags = []) => vm(world, prefixed(env), flags);
const ended = (box, job_id) => eventually(async () => {
  const job = await box.call('sandbox_check', { job_id });
  return job.status !== 'running' && job;
}, 'the job to end');

test('a typical sequence, and its audit records', async (world) => {
  await SEQUENCES['vm-sandbox'](world);
  const records = new Map(auditOf(world).map(({ time, event, ok, seconds, ...rest }) => {
    assert.match(`${time} ${ok} ${seconds}`, /^[\d-]{10}T[\d:]{8}Z true \d+(\.\d)?$/);
    return [event, rest];
  }));
  const { sandbox_id } = records.get('create'), { job_id } = records.get('start');
  assert.match(`${sandbox_id} ${job_id}`, /^sbx-[0-9a-f]{8} job-[0-9a-f]{8}$/);
  const copied = { sandbox_id, guest_path: '/home/debian/data', kind: 'file', files: 1, bytes: 4 };
  assert.deepEqual(Object.fromEntries(records), {
    create: { network: 'none', memory_mb: null, cpus: null, image: null, sandbox_id },
    copy_in: { ...copied, host_path: 'in.txt' },
    start: { sandbox_id, command: 'until [ -e go ]; do sleep 0.1; done; cat data', job_id },
    run: { sandbox_id, command: 'echo two >data', timeout_seconds: 60, exit_code: 0, timed_out: false, stdout_bytes: 0, stderr_bytes: 0 },
    check: { sandbox_id, job_id, status: 'exited', exit_code: 0 },
    checkpoint: { sandbox_id, name: 'good', replaced: false, checkpoints: ['good'] },
    restore: { sandbox_id, name: 'good', checkpoints: ['good'] },
    copy_out: { ...copied, host_path: 'out/data.txt', saved_to: `${world.transfer}/out/data.txt`, skipped: 0 },
    destroy: { sandbox_id },
  });
});

test('the 18 tools', async (world) => {
  assert.deepEqual(await signatures(await start(world)), {
    sandbox_create: 'network="none" memory_mb=null:512-1048576 cpus=null:1-32 image=null',
    sandbox_images: '',
    sandbox_list: '',
    sandbox_destroy: 'sandbox_id',
    sandbox_checkpoint: 'sandbox_id name',
    sandbox_restore: 'sandbox_id name',
    sandbox_run: 'sandbox_id command timeout_seconds=60:1-3600',
    sandbox_start: 'sandbox_id command',
    sandbox_check: 'sandbox_id job_id',
    sandbox_stop: 'sandbox_id job_id',
    sandbox_copy_in: 'sandbox_id host_path guest_path',
    sandbox_copy_out: 'sandbox_id guest_path host_path',
    sandbox_screenshot: 'sandbox_id',
    sandbox_click: 'sandbox_id x y button="left" double=false',
    sandbox_scroll: 'sandbox_id x y direction="down" amount=3:1-50',
    sandbox_drag: 'sandbox_id from_x from_y to_x to_y button="left"',
    sandbox_type: 'sandbox_id text',
    sandbox_key: 'sandbox_id keys',
  });
});

test('creating: sizes, images, the count and the ceilings', async (world) => {
  await importLayers(world, 'tiny', [[...busybox(), link('bin/chmod', 'busybox'), file('which', 'tiny')]]);
  await world.ok(['create', 'other']);
  const server = await start(world, { MAX_SANDBOXES: '2', MAX_MEMORY_MB: '1024', MAX_CPUS: '1', MAX_AGE_MINUTES: '7', BOOT_TIMEOUT_SECONDS: '200', IMAGES: 'tiny = Just a shell;' });
  assert.deepEqual((await server.value('sandbox_images')).map((image) => [image.name, image.default, image.description === 'Just a shell']),
    [['host', true, false], ['tiny', false, true]]);
  for (const [args, pattern] of [
    [{ memory_mb: 514 }, /multiple of 4/], [{ memory_mb: 2048 }, /ceiling of 1/], [{ cpus: 2 }, /ceiling of 1/], [{ cpus: 0 }, /from 1 to 32/],
    [{ image: 'absent' }, /no image 'absent'/], [{ network: 'nat' }, /--max-network nat/], [{ network: 'lan' }, /one of/],
  ]) {
    await server.refuse('sandbox_create', args, new RegExp(`^Error executing tool sandbox_create: .*${pattern.source}`));
  }
  const tiny = await server.make({ image: 'tiny', memory_mb: 512, cpus: 1 });
  assert.equal(await tiny.sh('sudo cat /which'), 'tiny');
  const [{ age_seconds, ...entry }] = await server.value('sandbox_list');
  assert.deepEqual([typeof age_seconds, entry], ['number', { sandbox_id: tiny.id, network: 'none', status: 'ready', image: 'tiny', memory_mb: 512, cpus: 1, checkpoints: [] }]);
  const record = recordOf(world, tiny.id);
  assert.deepEqual([record.lifetime_ms, record.idle_ms, record.boot_timeout_ms], [420_000, 420_000, 200_000]);
  const made = (await server.raw('sandbox_create')).content.map((block) => block.text).join('');
  assert.match((await server.raw('sandbox_run', { sandbox_id: made, command: 'true' })).content[1].text, /cubby image pull debian/);
  await server.refuse('sandbox_create', {}, /VMSANDBOX_MAX_SANDBOXES/);
  for (const sandbox_id of ['other', 'sbx-00000000']) await server.refuse('sandbox_destroy', { sandbox_id }, /no sandbox/);
  assert.match(auditOf(world).at(-1).error, /no sandbox/);
});

test('a sandbox is listed as creating, then ready, and busy during a checkpoint', async (world) => {
  // This shell holds the script that sets a sandbox up, until it is let go.
  const shell = '#!/bin/busybox sh\ncase "$*" in *--no-packages*) until [ -e /go ]; do sleep 0.1; done; esac\nexec /bin/busybox sh "$@"\n';
  await importLayers(world, 'slow', [busybox(), [file('bin/sh', shell, { mode: 0o755 })]]);
  const server = await start(world, {}, ['--image', 'slow']);
  const listed = async () => (await server.value('sandbox_list'))[0];
  const making = server.make();
  const { sandbox_id, status } = await eventually(listed, 'the sandbox');
  assert.equal(status, 'creating');
  await server.bind(sandbox_id).sh('sleep 0.5');
  assert.equal((await listed()).status, 'creating');
  await server.bind(sandbox_id).sh('touch /go');
  const box = await making;
  assert.equal((await listed()).status, 'ready');

  const holder = spawn('flock', [`${world.state}/sandboxes/${box.id}`, 'sh', '-c', 'echo held; cat']);
  await once(holder.stdout, 'data');
  const saving = box.value('sandbox_checkpoint', { name: 'a' });
  await eventually(async () => (await listed()).status === 'busy', 'the checkpoint to begin').finally(() => holder.stdin.end());
  await saving;
  assert.equal((await listed()).status, 'ready');
});

test('running: the account, sudo, timeouts and long output', async (world) => {
  const box = await (await start(world, { GUEST_USER: 'ada', GUEST_PASSWORD: 'opensesame', CLONES_DIR: world.path('clones') })).make();
  assert.equal(await box.sh('pwd\r\necho $USER opensesame; cat\r\n'), '/home/ada\nada opensesame\n');
  assert.match(jsonLines(world.path('clones/audit.jsonl'))[1].command, /echo \$USER \[secret\]/);
  assert.equal(await box.sh('sudo -v; sudo -nE -u root -- A=1 printenv A; echo "echo 2" | sudo -i; sudo -Hu ada echo 3'), '1\n2\n3\n');
  assert.deepEqual(await box.run('echo so far; sleep 600', { timeout_seconds: 3 }),
    { stdout: 'so far\n', stderr: '', exit_code: 124, timed_out: true, stdout_truncated: false, stderr_truncated: false });
  assert.equal((await box.run('exit 124')).timed_out, false);
  const long = await box.run('seq 900000; sleep 1.2; echo end >&2');
  assert.deepEqual([long.stdout.length, long.stdout.slice(0, 4), long.stdout_truncated, long.stderr, long.stderr_truncated, long.exit_code],
    [2 ** 20, '1\n2\n', true, 'end\n', false, 0]);
  await box.refuse('sandbox_run', { command: ' \n' }, /blank/);
  await box.refuse('sandbox_run', { command: 'true', timeout_seconds: 3601 }, /from 1 to 3600/);
});

test('jobs', async (world) => {
  const box = await (await start(world)).make();
  const long = await ended(box, await box.value('sandbox_start', { command: 'yes € | tr -d "\\n" | head -c 1200000; echo end; exit 3' }));
  assert.deepEqual([long.exit_code, long.stdout_truncated, long.stdout === `${'€'.repeat(333332)}end\n`], [3, true, true]);
  assert.match(await box.value('sandbox_stop', { job_id: long.job_id }), /already ended/);
  const ids = [];
  while (ids.length < 8) ids.push(await box.value('sandbox_start', { command: 'echo up; sleep 600' }));
  await box.refuse('sandbox_start', { command: 'true' }, /8 jobs are running/);
  const running = await eventually(async () => {
    const job = await box.call('sandbox_check', { job_id: ids[0] });
    return job.stdout && job;
  }, 'output');
  assert.deepEqual([running.status, running.exit_code], ['running', null]);
  assert.match(await box.value('sandbox_stop', { job_id: ids[0] }), /was stopped/);
  assert.equal(auditOf(world).at(-1).outcome, 'stopped');
  assert.deepEqual(await ended(box, ids[0]), { ...running, status: 'stopped' });
  await box.value('sandbox_start', { command: 'true' });
  await box.refuse('sandbox_check', { job_id: 'job-00000000' }, /no job/);
});

test('copies keep to the transfer folder, and checkpoints to five', async (world) => {
  const box = await (await start(world, { TRANSFER_DIR: world.path('mine') })).make();
  world.write('mine/tree/a', 'aa');
  world.write('mine/tree/deep/b', 'b');
  assert.match(await box.value('sandbox_copy_in', { host_path: world.path('mine/tree'), guest_path: '/tmp/tree' }), /2 files \(3 bytes\) to \/tmp\/tree/);
  await box.sh('mkfifo /tmp/tree/fifo');
  assert.equal(await box.value('sandbox_copy_out', { guest_path: '/tmp/tree', host_path: 'back' }), `Copied 2 files (3 bytes) to ${world.path('mine/back')}; 1 entries were left out.`);
  assert.deepEqual([auditOf(world).at(-1).kind, fs.readFileSync(world.path('mine/back/deep/b'), 'utf8')], ['folder', 'b']);
  await box.refuse('sandbox_copy_in', { host_path: world.write('secret', ''), guest_path: '/tmp/x' }, /outside the transfer folder/);
  await box.refuse('sandbox_copy_out', { guest_path: '/tmp/tree/a', host_path: '../out' }, /outside the transfer folder/);
  for (const guest_path of ['a', '/tmp/', '/tmp/a\n']) await box.refuse('sandbox_copy_in', { host_path: 'tree/a', guest_path }, /guest_path must be absolute/);

  for (const name of 'abcde') assert.match(await box.value('sandbox_checkpoint', { name }), /^Saved/);
  await box.refuse('sandbox_checkpoint', { name: 'f' }, /at most 5/);
  assert.match(await box.value('sandbox_checkpoint', { name: 'a' }), /^Replaced.*b, c, d, e, a/);
  for (const name of ['_a', 'a.b', 'x'.repeat(41)]) await box.refuse('sandbox_checkpoint', { name }, /1 to 40/);
  await box.refuse('sandbox_restore', { name: 'f' }, /no checkpoint/);
});

test('with several tokens, a copy names the folder that it really went to', async (world) => {
  const tokens = world.write('tokens', 'token-of-the-first-user ada\ntoken-of-the-other-user bob\n', 0o600);
  const http = await serveHttp(world, ['--profile', 'vm-sandbox', '--token-file', tokens]);
  const ada = await http.connect({ token: 'token-of-the-first-user' });
  const box = ada.use((await ada.raw('sandbox_create')).structuredContent.result);
  await box.sh('mkdir /tmp/tree; echo >/tmp/tree/a');
  await ada.raw('sandbox_copy_out', { sandbox_id: box.id, guest_path: '/tmp/tree', host_path: 'back' });
  const { kind, saved_to } = auditOf(world).at(-1);
  assert.deepEqual([kind, saved_to, fs.readdirSync(saved_to)], ['folder', `${world.transfer}/owners/ada/back`, ['a']]);
});

test('web keeps to WEB_ALLOW and WEB_PORTS, and is logged', async (world) => {
  const network = await privateNetwork(world);
  const site = await network.site(['yes.example', 'no.example'], undefined, { httpPort: 8080 });
  const server = await start(world, { WEB_ALLOW: 'yes.example, *.yes.example', WEB_PORTS: '8080', WEB_VNET: 'VMnet2', WEB_PROXY_HOST: '192.168.9.1', WEB_PROXY_PORT: '3128' });
  const box = await server.make({ network: 'web' });
  assert.equal(await box.sh('curl -sS yes.example:8080'), 'hello from yes.example:8080\n');
  for (const url of ['no.example:8080', '-k https://yes.example']) assert.notEqual((await box.run(`curl -fsS ${url}`)).exit_code, 0);
  assert.notEqual((await (await server.make()).run('curl -fsS yes.example:8080')).exit_code, 0);
  assert.equal(site.requests.length, 1);
  const allowed = await eventually(async () => await server.value('sandbox_list') && auditOf(world).filter((one) => one.event === 'web' && one.ok)[0], 'the record');
  assert.deepEqual([allowed.client, allowed.target], [box.id, 'yes.example:8080']);
  assert.ok(auditOf(world).some((one) => one.event === 'web' && one.ok === false && one.target.startsWith('no.example')));
});

test('a sandbox expires with no server, and the next one logs that once', async (world) => {
  const first = await start(world, {}, ['--max-lifetime', '10']);
  const { id } = await first.make();
  await first.close();
  await eventually(() => world.audit().some((entry) => entry.event === 'expiry'), 'the sandbox to expire');
  const second = await start(world);
  await second.bind(id).refuse('sandbox_run', { command: 'true' }, /expired/);
  assert.deepEqual(await second.value('sandbox_list'), []);
  assert.deepEqual(auditOf(world).filter((one) => one.event === 'auto_destroy').map((one) => [one.sandbox_id, one.reason]), [[id, 'lifetime']]);
});

test('with bad settings it still lists its tools, and every call explains', async (world) => {
  const vmx = world.write('base/base.vmx', ''), clones = world.path('clones');
  const vmware = { BASE_VMX: vmx, SNAPSHOT: 'clean', GUEST_USER: 'debian', GUEST_PASSWORD: 'opensesame', VMRUN_PATH: world.path('vmrun') };
  for (const [env, pattern] of [
    [{ MAX_SANDBOXES: '0' }], [{ MAX_AGE_MINUTES: '1.5' }], [{ BOOT_TIMEOUT_SECONDS: 'x' }], [{ MAX_MEMORY_MB: '100' }], [{ MAX_CPUS: '33' }],
    [{ IMAGES: '=x' }], [{ REMOTE_INPUT: 'perhaps' }], [{ WEB_PORTS: '80,web' }], [{ WEB_ALLOW: 'http://a' }], [{ GUEST_USER: '../x' }],
    [{ AUDIT_LOG: `${world.transfer}/log` }], [{ BASE_VMX: vmx }, /SNAPSHOT is not set/],
    [{ AUDIT_LOG: `${clones}/sbx-1/log`, CLONES_DIR: clones }],
    [{ CLONES_DIR: `${world.transfer}/clones` }, /must not overlap/], [{ ...vmware, TRANSFER_DIR: world.path('base') }, /must not overlap/],
  ]) {
    const server = await start(world, env);
    assert.equal((await server.client.listTools()).tools.length, 18);
    await server.refuse('sandbox_list', {}, pattern ?? new RegExp(`VMSANDBOX_${Object.keys(env)[0]}`));
  }
  for (const AUDIT_LOG of [`${clones}/sbx-log`, clones]) {
    assert.deepEqual(await (await start(world, { AUDIT_LOG, CLONES_DIR: clones })).value('sandbox_list'), []);
  }
  for (const [env, flags] of [[{ WEB_ALLOW: 'a.example' }, ['--allow-host', 'b.example']], [{ WEB_PORTS: '443' }, ['--web-ports', '80']]]) {
    await (await start(world, env, flags)).refuse('sandbox_create', { network: 'web' }, /set the same thing/);
  }
  const server = await start(world, { ...vmware, AUDIT_LOG: world.path('log') });
  assert.equal((await server.value('sandbox_images'))[0].name, 'clean');
  await server.refuse('sandbox_create', {}, /vmware|vmrun/i);
  assert.equal(jsonLines(world.path('log'))[0].ok, false);
});
