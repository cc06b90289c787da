import fs from 'node:fs';
import { assert, eventually, test } from '../lib/world.js';

test("--debug-log has the errors that cubby recovers from, a keeper's too, one to a line", async (world) => {
  const log = world.path('logs/debug.log'), flags = ['--debug-log', log];
  fs.mkdirSync(world.path('logs'));
  await world.ok(['create', 'box', '--read', world.path('logs'), ...flags]);
  assert.equal(await world.ok(['exec', 'box', ...flags, '--', 'ls', world.path('logs')]), '');
  await world.refuse(['exec', 'two\nlines', ...flags, '--', 'true'], /id/);
  const box = (await world.mcp(['--read', world.path('logs'), ...flags])).use('box');
  fs.renameSync(`${world.state}/sandboxes/box/record.json`, world.path('record'));
  await box.refuse('sandbox_run', { command: 'true' }, /record is missing/);
  fs.renameSync(world.path('record'), `${world.state}/sandboxes/box/record.json`);

  fs.renameSync(world.path('logs'), world.path('moved')); // So that the next start fails in the keeper.
  await world.refuse(['restart', 'box', '--debug-log', world.path('moved/debug.log')], /--read/);
  const lines = () => fs.readFileSync(world.path('moved/debug.log'), 'utf8').trimEnd().split('\n');
  await eventually(() => lines().some((line) => / cubby-keeper\[\d+\] .*--read/.test(line)), "the keeper's line", 10_000);
  assert.ok(lines().some((line) => /cannot read its record: No such file/.test(line)));
  assert.deepEqual(lines().filter((line) => !/^\d+\.\d{3} [\w-]+\[\d+\] \w+: /.test(line)), []);
  assert.equal(fs.statSync(world.path('moved/debug.log')).mode & 0o777, 0o600);
  await world.refuse(['list', '--debug-log', '/dev/null'], /not a regular file/);
});
