// The desktop's tools, errors and lifetime. full/desktop.test.js has real programs on the screen.
import { look } from '../lib/desktop.js';
import { assert, eventually, test } from '../lib/world.js';

const INPUT = ['sandbox_click', 'sandbox_scroll', 'sandbox_drag', 'sandbox_type', 'sandbox_key'];
const displays = (world) => world.processes().filter(({ name }) => /^X(tiger)?vnc$/.test(name));

test('--gui decides which tools exist, and whether programs get a display', async (world) => {
  const all = ['sandbox_screenshot', ...INPUT];
  for (const [mode, expected] of [['off', []], ['view', ['sandbox_screenshot']], ['control', all]]) {
    const server = await world.mcp(['--gui', mode], { env: { DISPLAY: ':77' } });
    const { tools } = await server.client.listTools();
    assert.deepEqual(tools.map(({ name }) => name).filter((name) => all.includes(name)), expected);
    const box = await server.create();
    assert.equal(await box.sh('echo "$DISPLAY"; grep -c X11-unix /proc/net/unix || true'), mode === 'off' ? '\n0\n' : ':0\n1\n');
    if (mode === 'control') continue;
    const refusal = await box.raw('sandbox_click', { x: 1, y: 1 }).then((result) => result.isError && result.content[0].text, (error) => error.message);
    assert.match(refusal, /sandbox_click/);
  }
  assert.deepEqual(displays(world), []);
  for (const size of ['big', '1280', '100x800', '1280x9999', '1280x800x24', '+800x600']) {
    await world.refuse(['run', '--screen', size, '--', 'true'], /not a screen size; write it like 1280x800/);
  }
});

test('a screen is private, has the size asked for, opens no port and comes back', async (world) => {
  const server = await world.mcp(['--gui', 'view', '--screen', '333x222']);
  const [box, other] = [await server.create({ temporary: false }), await server.create()];
  const shots = await Promise.all([look(box), look(box), look(box)]);
  for (const shot of shots) assert.deepEqual([shot.width, shot.height, shot.at(332, 221)], [333, 222, '000000']);
  assert.equal(displays(world).length, 1);
  const sockets = 'grep -c cubby-rfb /proc/net/unix; test -S /tmp/.X11-unix/X0';
  assert.equal((await box.run(sockets)).exit_code, 0);
  assert.deepEqual(await other.run(sockets).then((one) => [one.stdout, one.exit_code]), ['0\n', 1]);
  assert.equal(await box.sh('cat /proc/net/tcp* | grep -c " 0A " || true'), '0\n');

  const [first] = displays(world);
  await box.sh('kill -9 $(grep -l "^X.*vnc$" /proc/[0-9]*/comm | cut -d/ -f3)');
  await eventually(() => !displays(world).some(({ pid }) => pid === first.pid), 'the display to end');
  assert.equal((await look(box)).width, 333);
  await box.call('sandbox_checkpoint', { name: 'seen' });
  assert.equal((await look(box)).width, 333);
  const later = await world.mcp(['--gui', 'view']);
  assert.equal((await look(await later.create({ from: `${box.id}@seen` }))).width, 333);
});

test('a display does not keep its sandbox from going idle', async (world) => {
  const server = await world.mcp(['--gui', 'view', '--idle-timeout', '3s']);
  await eventually(async () => !(await (await server.create()).raw('sandbox_screenshot')).isError, 'a screenshot');
  await eventually(() => !world.stored('sandboxes').length && !displays(world).length, 'the sandbox to expire');
});

test('bad positions, keys and text are refused with what is valid', async (world) => {
  const box = await (await world.mcp(['--gui', 'control', '--audit-commands'])).create();
  for (const at of [{ x: 1280, y: 0 }, { x: 0, y: 800 }, { x: -1, y: 5 }]) {
    for (const tool of ['sandbox_click', 'sandbox_scroll']) {
      await box.refuse(tool, at, /^invalid_argument: .* off the 1280x800 screen; x goes from 0 to 1279, and y from 0 to 799/);
    }
  }
  for (const [tool, args, pattern] of [
    ['sandbox_click', { x: 1, y: 1, button: 'fourth' }, /left, middle, right/],
    ['sandbox_scroll', { x: 1, y: 1, amount: 51 }, /from 1 to 50/],
    ['sandbox_key', { keys: 'ctrl+' }, /'' is not a key/],
    ['sandbox_key', { keys: 'F13' }, /'F13' is not a key.*F1 to F12/],
    ['sandbox_key', { keys: 'ctrl+control' }, /named twice/],
    ['sandbox_key', { keys: 'a+'.repeat(33) }, /up to 64 characters/],
    ['sandbox_type', { text: '' }, /1 to 10000 characters/],
    ['sandbox_type', { text: '😀'.repeat(10_001) }, /over 10000 characters/],
    ['sandbox_type', { text: 'ab\x1b' }, /character 3 is the control character U\+001B/],
    ['sandbox_type', { text: 'a\0b' }, /NUL/],
  ]) await box.refuse(tool, args, pattern);
  assert.deepEqual(await box.call('sandbox_click', { x: 1279, y: 799 }), { done: true });
  await box.call('sandbox_type', { text: 'hunter2' });
  assert.equal(world.audit().at(-1).characters, 7);
  assert.doesNotMatch(JSON.stringify(world.audit()), /hunter2/);
});

test('a missing or broken display server is explained, to a tool and to a program', async (world) => {
  const box = await (await world.mcp(['--gui', 'view', '--env', 'PATH=/workspace/bin'])).create();
  const fix = /no display server.*apt-get install -y tigervnc-standalone-server openbox/;
  await box.refuse('sandbox_screenshot', {}, fix);
  const client = 'import socket; s = socket.socket(socket.AF_UNIX); s.connect("\\0/tmp/.X11-unix/X0"); s.send(b"l\\0\\x0b" + bytes(9)); print(s.recv(999))';
  assert.match((await box.call('sandbox_run', { args: ['/usr/bin/python3', '-c', client] })).stdout, fix);

  await box.call('sandbox_write_files', { files: [{ path: 'bin/Xvnc', content: '#!/bin/sh\necho no such luck >&2', executable: true }] });
  await box.call('sandbox_run', { args: ['/bin/ln', '-s', '/bin/sh', '/bin/mkdir', '/bin/chmod', 'bin'] });
  await box.refuse('sandbox_screenshot', {}, /^unavailable: the display did not start: no such luck/);
  await box.call('sandbox_run', { args: ['/bin/ln', '-sf', '/usr/bin/Xtigervnc', 'bin/Xvnc'] });
  assert.equal((await look(box)).width, 1280);
});
