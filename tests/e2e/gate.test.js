// Who may do what to a sandbox: every tool that names one, against every way to exceed a server's settings.
import fs from 'node:fs';
import { codeSandbox, profile, recordOf } from '../lib/profiles.js';
import { assert, eventually, test } from '../lib/world.js';

const ID = 'sbx-0123abcd'; // Every front end takes an id of this form.
const JOB = { job_id: '1' }, POINT = { x: 1, y: 1 }, DRAG = { from_x: 1, from_y: 1, to_x: 2, to_y: 2 };
const SPOIL = 'rm /workspace/precious';
const SHARED = {
  sandbox_destroy: {},
  sandbox_checkpoint: { name: 'new' },
  sandbox_restore: { name: 'empty' },
  sandbox_run: { command: SPOIL },
  sandbox_start: { command: SPOIL },
  sandbox_check: JOB,
  sandbox_input: JOB,
  sandbox_stop: JOB,
  sandbox_copy_in: { host_path: 'in', guest_path: '/workspace/precious' },
  sandbox_copy_out: { guest_path: '/workspace/precious', host_path: 'out' },
  sandbox_screenshot: {},
  sandbox_click: POINT,
  sandbox_scroll: POINT,
  sandbox_drag: DRAG,
  sandbox_type: { text: 'a' },
  sandbox_key: { keys: 'a' },
};

/** Each front end: the argument that names a sandbox, and the other arguments of each tool that has it. */
const FRONT_ENDS = {
  cubby: {
    key: 'sandbox_id',
    start: (world, flags, env) => world.mcp(['--gui', 'control', ...flags], { env }),
    tools: {
      ...SHARED,
      sandbox_create: (id) => ({ from: id }),
      sandbox_destroy: { discard: true },
      sandbox_restart: {},
      sandbox_reset: {},
      sandbox_run_code: { language: 'bash', code: SPOIL },
      sandbox_images: {},
      sandbox_write_files: { files: [{ path: 'precious', content: '' }] },
      sandbox_read_file: { path: 'precious' },
      sandbox_edit_file: { path: 'precious', old_text: 'kept', new_text: '' },
      sandbox_list_files: {},
      sandbox_delete_files: { paths: ['precious'] },
      sandbox_network: { network: 'web' },
      sandbox_publish: { port: 8000 },
      sandbox_watch: JOB,
      sandbox_diff: {},
    },
  },
  'vm-sandbox': { key: 'sandbox_id', start: (world, flags, env) => profile(world, 'vm-sandbox', env, ['--gui', 'control', ...flags]), tools: SHARED },
  computer: {
    key: 'computer_id',
    start: (world, flags, env) => profile(world, 'computer', env, flags),
    tools: {
      sandbox_exec: { command: SPOIL, temporary: false },
      computer_create: { temporary: false },
      computer_restart: {},
      computer_factory_reset: {},
      computer_delete: {},
    },
  },
};

/** The flags of the server that made a sandbox, and of one that was given less. */
const EXCESSES = {
  'a network': () => ({ more: ['--network', 'web'], less: ['--max-network', 'none'], network: true }),
  'a host': () => ({ more: ['--network', 'web', '--allow-host', 'a.example'], less: ['--allow-host', 'b.example'], network: true }),
  'a private service': () => ({ more: ['--network', 'web', '--allow-private', 'db.example:5432'], less: [], network: true }),
  'a web port': () => ({ more: ['--network', 'web', '--web-ports', '80,443,8443'], less: [], network: true }),
  'a folder': (folder) => ({ more: ['--read', folder], less: ['--read', `${folder}/inner`] }),
  'a variable': () => ({ more: ['--env', 'TOKEN'], less: [] }),
  'a value': () => ({ more: ['--env', 'KEY=made-up'], less: [] }),
  'another value': () => ({ more: ['--env', 'KEY=made-up'], less: ['--env', 'KEY=other'] }),
  'a project': (folder) => ({ more: ['--project', folder], less: [] }),
  'a hidden file': (folder) => ({ more: ['--project', folder], less: ['--project', folder, '--hide', 'inner'] }),
  'a shown secret': (folder) => ({ more: ['--project', folder, '--show', '.env'], less: ['--project', folder] }),
};

/** A sandbox with a checkpoint, a file, and a process that any restart would end. */
async function furnish(server, args) {
  const box = await server.create({ sandbox_id: ID, ...args });
  await box.call('sandbox_checkpoint', { name: 'empty' });
  await box.sh('echo kept > precious');
  const job = await box.call('sandbox_start', { command: 'sleep 600' });
  box.assertUntouched = async () => {
    assert.equal(await box.sh('cat precious'), 'kept\n');
    assert.equal((await box.call('sandbox_check', { job_id: job.job_id })).status, 'running');
  };
  return box;
}

/** Calls every tool of every front end on the sandbox, and returns the logged outcome of each. */
async function tryEveryTool(world, id, flags, { env, except = [] } = {}) {
  world.write('transfer/in', '');
  const outcomes = {};
  for (const [frontEnd, { key, start, tools }] of Object.entries(FRONT_ENDS)) {
    const server = await start(world, flags, env);
    const naming = (await server.client.listTools()).tools.filter((tool) => key in tool.inputSchema.properties);
    for (const { name } of naming.filter((tool) => !except.includes(tool.name))) {
      const args = tools[name] ?? assert.fail(`the table lacks ${frontEnd}'s ${name}`);
      const result = await server.raw(name, args instanceof Function ? args(id) : { [key]: id, ...args });
      assert.ok(result.isError, `${frontEnd}'s ${name} succeeded: ${result.content[0].text}`);
      outcomes[`${frontEnd} ${name}`] = world.audit().findLast((entry) => entry.tool === name).outcome;
    }
    await server.close();
  }
  assert.deepEqual(fs.readdirSync(world.transfer), ['in']);
  return outcomes;
}

const otherThan = (outcome, outcomes) => Object.entries(outcomes).filter(([, one]) => one !== outcome);

for (const [excess, describe] of Object.entries(EXCESSES)) {
  test(`no tool touches a sandbox that has ${excess} which its server was not given`, async (world) => {
    world.write('folder/inner/file', '');
    const { more, less, network } = describe(world.path('folder')), env = { TOKEN: 'made-up' };
    const box = await furnish(await world.mcp(more, { env }), { temporary: false });
    // sandbox_network is how a server brings a sandbox under its ceiling.
    const outcomes = await tryEveryTool(world, box.id, less, { env, except: network ? ['sandbox_network'] : [] });
    assert.deepEqual(otherThan('denied', outcomes), []);
    await box.assertUntouched();
    const watched = async (flags) => JSON.stringify(await (await world.mcp(flags, { env })).use(ID).call('sandbox_watch'));
    assert.doesNotMatch(await watched(less), /sleep 600/);
    assert.match(await watched(more), /sleep 600/);

    const equal = (await world.mcp(more, { env })).use(box.id);
    assert.equal(await equal.sh('cat precious'), 'kept\n');
    assert.equal((await equal.call('sandbox_destroy', { discard: true })).destroyed, true);
  });
}

test("a stdio server's temporary sandbox does not exist for another server, but a person sees it", async (world) => {
  const box = await furnish(await world.mcp());
  const outcomes = await tryEveryTool(world, box.id, [], { except: ['sandbox_destroy'] });
  // These two would make a computer of that id.
  assert.deepEqual(otherThan('not_found', outcomes).map(([tool]) => tool), ['computer sandbox_exec', 'computer computer_create']);
  const other = await world.mcp();
  assert.equal((await other.use(box.id).call('sandbox_destroy')).destroyed, false);
  assert.deepEqual((await other.call('sandbox_list')).sandboxes, []);
  assert.deepEqual(await (await profile(world, 'computer')).call('computer_list'), { computers: [], count: 0 });
  await box.assertUntouched();
  assert.match(await world.ok(['list']), new RegExp(box.id));
  assert.equal(await world.ok(['exec', box.id, 'cat', 'precious']), 'kept\n');
});

test("one code-sandbox server cannot use or destroy another's session", async (world) => {
  const session = await (await codeSandbox(world)).session();
  const other = await codeSandbox(world);
  await other.fails('list_files', session.bind(), 'INVALID_SESSION');
  assert.equal((await other.call('destroy_sandbox', session.bind())).destroyed, false);
  await (await world.mcp()).use(world.stored('sandboxes')[0]).refuse('sandbox_list_files', {}, /^not_found/);
  await session.call('list_files');
});

test("a model uses a person's sandbox, but does not destroy or reset it, nor drop their checkpoint", async (world) => {
  await world.ok(['create', ID]);
  await world.ok(['checkpoint', ID, 'theirs']);
  const server = await world.mcp(), box = server.use(ID);
  await box.sh('echo kept > precious');
  await box.refuse('sandbox_destroy', { discard: true }, /^denied.*`cubby rm sbx-/);
  await box.refuse('sandbox_reset', {}, /^denied.*`cubby reset sbx-/);
  for (const how of ['replace', 'delete']) await box.refuse('sandbox_checkpoint', { name: 'theirs', [how]: true }, /^denied.*the user made/);
  await (await profile(world, 'vm-sandbox')).use(ID).refuse('sandbox_destroy', {}, /`cubby rm sbx-/);
  const computer = await profile(world, 'computer');
  for (const tool of ['computer_delete', 'computer_factory_reset']) await computer.refuse(tool, { computer_id: ID }, /`cubby rm sbx-/);
  assert.equal(await box.sh('cat precious'), 'kept\n');

  for (const how of [{}, { replace: true }, { delete: true }]) await box.call('sandbox_checkpoint', { name: 'own', ...how });
  const fork = await server.create({ from: ID });
  await fork.call('sandbox_reset');
  assert.equal((await fork.call('sandbox_destroy')).destroyed, true);
  await world.ok(['reset', ID]);
  await world.ok(['rm', ID]);
});

test('a record that names no maker is judged as its sandbox was made', async (world) => {
  await world.ok(['create', 'plain']);
  await world.ok(['create', '--env', 'KEY=made-up', 'keyed']);
  const server = await world.mcp();
  await server.create({ sandbox_id: 'models', temporary: false });
  for (const id of world.stored('sandboxes')) {
    world.write(`state/sandboxes/${id}/record.json`, JSON.stringify({ ...recordOf(world, id), made_by_model: undefined, image_variables: undefined }));
  }
  await server.use('plain').sh('true');
  await server.use('plain').refuse('sandbox_destroy', {}, /^denied.*`cubby rm plain`/);
  await server.use('keyed').refuse('sandbox_run', { command: 'echo $KEY' }, /^denied.*KEY/);
  assert.equal((await server.use('models').call('sandbox_destroy')).destroyed, true);
});

test('with --env, web that only the model asked for reaches the registries', async (world) => {
  const hosts = async (flags) => recordOf(world, (await (await world.mcp(flags)).create({ network: 'web' })).id).allow_hosts;
  const narrowed = await hosts(['--env', 'KEY=made-up']);
  assert.ok(narrowed.includes('pypi.org') && !narrowed.includes('*'), `${narrowed}`);
  await (await world.mcp(['--env', 'KEY=made-up'])).refuse('sandbox_create', { network: 'web', allow_hosts: ['a.example'] }, /^denied/);
  assert.deepEqual(await hosts([]), ['*']);
  assert.deepEqual(await hosts(['--env', 'KEY=made-up', '--network', 'web']), ['*']);
  assert.deepEqual(await hosts(['--env', 'KEY=made-up', '--allow-host', 'a.example']), ['a.example']);
});

for (const temporary of [true, false]) {
  test(`a ${temporary ? 'temporary' : 'persistent'} sandbox is destroyed after its project's folder was renamed`, async (world) => {
    world.write('project/file', '');
    const box = await (await world.mcp(['--project', world.path('project')])).create({ temporary });
    await box.sh('echo changed > file');
    fs.renameSync(world.path('project'), world.path('renamed'));
    await box.refuse('sandbox_destroy', {}, /discard/);
    assert.equal((await box.call('sandbox_destroy', { discard: true })).destroyed, true);
    assert.deepEqual(world.stored('sandboxes'), []);
    await eventually(() => world.processes().length === 1, 'its keeper to end');
  });
}

for (const [what, spoil] of Object.entries({ damaged: (file) => fs.truncateSync(file, 40), missing: fs.unlinkSync })) {
  test(`a sandbox whose record is ${what} is removed only by a person, with --discard`, async (world) => {
    world.write('project/file', '');
    await world.ok(['create', '--project', world.path('project'), 'box']);
    await world.ok(['exec', 'box', 'sh', '-c', 'echo changed > file']);
    spoil(`${world.state}/sandboxes/box/record.json`);
    await world.refuse(['rm', 'box'], /--discard/);
    await (await world.mcp()).use('box').refuse('sandbox_destroy', { discard: true }, /^denied.*cubby rm --discard box/);
    assert.deepEqual(world.stored('sandboxes'), ['box']);
    await world.ok(['rm', '--discard', 'box']);
    assert.deepEqual(world.stored('sandboxes'), []);
  });
}
