import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { ROOT, assert, contract, eventually, has, sleep, test } from '../lib/world.js';

async function onTerminal(world, args, script = []) {
  world.prefix = ['python3', path.join(ROOT, 'tests/probes/terminal.py')];
  const result = JSON.parse(await world.ok(args, { input: JSON.stringify(script) }));
  world.prefix = [];
  return result;
}

contract('run passes streams and exit codes through', async (world) => {
  const input = randomBytes(has('quick') ? 20_000_000 : 2_000_000);
  const echoed = await world.cli(['run', '--', 'sh', '-c', 'cat; echo err >&2; exit 7'], { input });
  assert.ok(echoed.bytes.equals(input));
  assert.deepEqual([echoed.stderr, echoed.status], ['err\n', 7]);
  assert.equal(await world.ok(['run', 'head', '-c', '0'], { input }), '');
  assert.equal(await world.ok(['run', '--workdir', '/tmp', 'sh', '-c', 'pwd; echo $0', '--help']), '/tmp\n--help\n');
  assert.equal((await world.cli(['run', 'no-such-program'])).status, 127);
  assert.equal((await world.cli(['run', '/etc'])).status, 126);
  const late = await world.cli(['run', '--timeout', '0.2', 'sleep', '600']);
  assert.equal(late.status, 124);
  assert.match(late.stderr, /time limit/);
  assert.deepEqual(world.stored('sandboxes'), []);
});

test('run passes signals on, and a second one ends a command that ignores them', async (world) => {
  const start = async (trap) => {
    const child = world.spawn(['run', 'sh', '-c', `trap '${trap}' INT; echo ready; while :; do sleep 0.1; done`]);
    await eventually(() => child.output(), 'the trap', 180_000);
    child.kill('SIGINT');
    return child;
  };
  assert.equal((await (await start('exit 3')).done).status, 3);
  const stubborn = await start('echo caught');
  await eventually(() => stubborn.output().includes('caught'), 'the signal');
  await sleep(100);
  stubborn.kill('SIGINT');
  assert.equal((await stubborn.done).status, 130);
});

contract('a closed pipe or a killed cubby ends the command', async (world) => {
  await world.ok(['create', 'box']);
  const piped = world.spawn(['exec', 'box', 'yes']);
  piped.stdout.once('data', () => piped.stdout.destroy());
  assert.equal((await piped.done).status, 141);
  const killed = world.spawn(['exec', 'box', 'sh', '-c', 'echo up; sleep 600']);
  killed.stdin.write(Buffer.alloc(5_000_000));
  await eventually(() => killed.output(), 'the command');
  killed.kill('SIGKILL');
  await eventually(async () => (await world.cli(['exec', 'box', 'pgrep', '-x', 'yes|sleep'])).status === 1, 'the commands to end');
});

test('a reader that is slower than the time limit does not cost the sandbox its other jobs', { needs: 'native' }, async (world) => {
  await world.ok(['create', 'box']);
  await world.ok(['exec', 'box', 'sh', '-c', 'sleep 600 > /dev/null 2>&1 &']);
  const slow = world.spawn(['exec', '--timeout', '1', 'box', 'head', '-c', '20M', '/dev/zero']);
  slow.stdout.pause();
  await sleep(18_000); // Past the point where the keeper would give up on the guest.
  slow.stdout.resume();
  assert.equal((await slow.done).status, 124);
  await world.ok(['exec', 'box', 'pgrep', 'sleep']);
});

contract('create, list, exec, cp, restart, reset and rm', async (world) => {
  const id = (await world.ok(['create', '--env', 'KEPT=yes'])).trim();
  await world.refuse(['create', id], /exists/);
  await world.refuse(['create', 'Not_Valid'], /not a sandbox id/);
  assert.match(await world.ok(['list']), new RegExp(`^ID +STATUS.*\n${id} +running +persistent +\\S+ +none`));
  world.write('a:b', 'data');
  await world.ok(['cp', './a:b', `${id}:`]);
  await world.ok(['restart', id]);
  assert.equal(await world.ok(['exec', id, '--', 'sh', '-c', 'cat a:b; echo $KEPT']), 'datayes\n');
  await world.ok(['cp', `${id}:/workspace`, 'back']);
  assert.equal(fs.readFileSync(world.path('back/a:b'), 'utf8'), 'data');
  await world.refuse(['cp', 'x', 'y'], /exactly one side/);
  await world.refuse(['exec', '--memory', '64m', id, 'true'], /--memory would have no effect/);
  await world.ok(['reset', id]);
  assert.equal(await world.ok(['exec', id, 'ls']), '');
  await world.refuse(['rm', 'absent', id], /no sandbox 'absent'/);
  assert.deepEqual(JSON.parse(await world.ok(['list', '--json'])), { sandboxes: [] });
});

contract('shell has a terminal of its own, with resizing and Ctrl-C', async (world) => {
  await world.ok(['create', 'box']);
  const { status, cooked, transcript } = await onTerminal(world, ['shell', 'box'], [
    ['expect', '# '], ['send', 'tty; ls /dev/pts | xargs\r'], ['expect', '/dev/pts/0\r\n0 ptmx'],
    ['resize', 41, 133], ['send', 'until [ "$(stty size)" = "41 133" ]; do sleep 0.1; done; echo re$()sized\r'], ['expect', 'resized'],
    ['send', 'sh -c \'echo sle$()eping; exec sleep 600\'\r'], ['expect', 'sleeping'], ['send', '\x03'], ['expect', '# '],
    ['send', 'echo code=$?\r'], ['expect', 'code=130'], ['send', 'exit 5\r']]);
  assert.deepEqual([status, cooked], [5, true], transcript);
  assert.match((await onTerminal(world, ['run', 'tty'])).transcript, /^\/dev\/pts\/0/);
  assert.match((await onTerminal(world, ['run', '--no-terminal', 'sh', '-c', 'exec 2>&1; tty; echo > /dev/tty'])).transcript, /not a tty[^]*No such device/);
});

test('cp shows a progress bar on a terminal, and only there', { needs: 'native' }, async (world) => {
  await world.ok(['create', 'box']);
  fs.truncateSync(world.write('big', ''), 2 ** 33);
  const { status } = await onTerminal(world, ['cp', 'big', 'box:big'], [['expect', '% of 8 GiB'], ['send', '\x03']]);
  assert.equal(status, -2);
  assert.equal((await world.cli(['cp', 'box:/etc/hosts', '.'])).stderr, '');
});

test('mistakes on the command line say what to do', { needs: 'native' }, async (world) => {
  await world.refuse(['frobnicate'], /no command 'frobnicate'/);
  await world.refuse(['run'], /usage: cubby run/);
  await world.refuse(['run', '--bogus', 'true'], /no option --bogus/);
  for (const dashes of ['---', '---=']) await world.refuse(['rm', dashes, 'box'], /no option ---;/);
  await world.refuse(['run', '--memory', '--', 'true'], /--memory needs a value/);
  await world.refuse(['run', '--backend', 'zones', 'true'], /no backend 'zones'/);
  assert.doesNotMatch((await world.refuse(['exec', '\x1b[2J', 'true'], /\\x1b/)).stderr, new RegExp(String.fromCharCode(27)));
  assert.match(await world.ok(['run', '--help']), /--timeout TIME/);
  assert.match(await world.ok(['help', 'settings']), /--max-sandboxes N/);
  assert.match(await world.ok(['--version']), /^cubby \d/);
});
