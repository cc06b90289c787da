// `cubby wrap`: the relay, and what a server can and cannot reach.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { privateNetwork } from '../lib/network.js';
import { assert, CUBBY, ERAS, eventually, test } from '../lib/world.js';
import { folder, probe, PROBE_SOURCE, reference, wrap } from '../lib/wrap.js';

const NATIVE = { needs: ['native', 'stdio'] };
const read = (file) => `open('${file}').read()`;
const write = (file) => `open('${file}', 'w').write('new')`;

test('the real filesystem server works within its grants, and cannot leave them', NATIVE, async (world) => {
  const [notes, secret] = [world.write('docs/notes.txt', 'granted'), world.write('private/key', 'hidden')];
  const work = folder(world, 'work');
  // The server itself would allow all of the world's folder.
  const server = await wrap(world, ['--read', 'docs', '--write', work], [...reference('filesystem'), world.dir]);
  assert.equal(await server.call('read_text_file', { path: notes }), 'granted');
  await server.call('write_file', { path: `${work}/out.txt`, content: 'made inside' });
  assert.equal(fs.readFileSync(`${work}/out.txt`, 'utf8'), 'made inside');
  assert.equal(fs.statSync(`${work}/out.txt`).uid, process.getuid());

  assert.ok((await server.raw('read_text_file', { path: secret })).isError);
  await server.says(`--read ${world.path('private')}`);
  assert.ok((await server.raw('write_file', { path: world.path('docs/new.txt'), content: 'x' })).isError);
  await server.says(`it is read-only; --write ${world.path('docs')} would allow it`);
  assert.deepEqual(fs.readdirSync(world.path('docs')), ['notes.txt']);
  assert.doesNotMatch(await server.call('list_directory', { path: world.dir }), /private/);
  await server.says(`empty stand-in; --read ${world.dir} would allow it`);
  await server.close();

  const log = world.audit();
  assert.deepEqual(log.filter((entry) => entry.event === 'call').map((entry) => `${entry.tool} ${entry.outcome}`),
    ['read_text_file ok', 'write_file ok', 'read_text_file error', 'write_file error', 'list_directory ok']);
  assert.ok(log.some((entry) => entry.event === 'refusal' && entry.grant === `--write ${world.path('docs')}`));
  assert.doesNotMatch(JSON.stringify(log), /made inside/);
});

test('the real everything server asks its client, and sees only the variables named', NATIVE, async (world) => {
  const network = await privateNetwork(world);
  const site = await network.site('files.example.com');
  const server = await wrap(world, ['--env', 'TOKEN'], reference('everything'), {
    env: { TOKEN: 'passed-by-name', OTHER: 'not-passed' },
    options: { capabilities: { sampling: {} } },
    prepare: (client) => client.setRequestHandler('sampling/createMessage', () =>
      ({ model: 'none', role: 'assistant', content: { type: 'text', text: 'from the client' } })),
  });
  assert.match(await server.call('echo', { message: 'Éß漢😀' }), /Éß漢😀/);
  assert.match(await server.call('trigger-sampling-request', { prompt: 'hello' }), /from the client/);
  const variables = JSON.parse(await server.call('get-env'));
  assert.deepEqual([variables.TOKEN, variables.OTHER, variables.TEST_WORLD], ['passed-by-name', undefined, undefined]);
  assert.ok((await server.raw('gzip-file-as-resource', { data: 'http://files.example.com/a' })).isError);
  await server.says('--allow-host files.example.com would allow it');
  assert.deepEqual([site.requests, network.queries], [[], []]);
  assert.doesNotMatch(server.log(), /refused to (read|write)/, 'an ordinary start raises no alarm');
  assert.throws(() => execFileSync('grep', ['-rqs', '--devices=skip', 'passed-by-name', world.state]));
});

for (const [era, options] of Object.entries(ERAS))
  test(`a banner goes to stderr, and 5 MB pass whole each way (${era})`, NATIVE, async (world) => {
    const server = await wrap(world, ['--env', `ERA=${era}`], probe(world), { options });
    assert.equal(await server.run('"é" * 1_000_000 + "x" * 3_000_000'), 'é'.repeat(1_000_000) + 'x'.repeat(3_000_000));
    assert.equal(await server.run(`len("${'y'.repeat(5_000_000)}")`), '5000000');
    await server.says('A banner, on the wrong stream\n');
  });

test('messages pass byte for byte, and the exit status is the server\'s', NATIVE, async (world) => {
  const messages = ['{ "id":12345678901234567890123, "jsonrpc":"2.0","method":"x","params":{"a":1.10,"b":"\\ud83d\\u0000"}}\r\n',
    '[{"jsonrpc":"2.0","method":"a"},{"jsonrpc":"2.0","id":"1","result":{}}]\n'].join('');
  const last = '{"jsonrpc":"2.0","method":"last"}';
  const result = await world.cli(['wrap', '--', 'sh', '-c', 'cat; echo own >&2; exit 7'],
    { input: `{"level":"info"}\n42\n${messages}Loading... ${last}` });
  assert.deepEqual([result.status, result.stdout], [7, `${messages}${last}\n`]);
  assert.deepEqual(result.stderr.split('\n').sort(), ['', '42', 'Loading... ', 'own', '{"level":"info"}']);
  assert.equal((await world.cli(['wrap', '--', 'no-such-server'])).status, 127);
  await world.refuse(['wrap', '--', 'head', '-c', '34000000', '/dev/zero'], /more than 32 MiB/);
});

test('a signal reaches the server, and killing cubby leaves nothing', NATIVE, async (world) => {
  const script = 'trap "exit 9" TERM; echo \'{"jsonrpc":"2.0"}\'; sleep 600 & wait';
  for (const [signal, status] of [['SIGTERM', 9], ['SIGKILL', null]]) {
    const child = world.spawn(['wrap', '--', 'sh', '-c', script]);
    await eventually(child.output, 'the server');
    child.kill(signal);
    assert.equal((await child.done).status, status);
    await eventually(() => !world.processes().length, 'its processes to end');
  }
});

test('settings grant nothing and set no time limit', NATIVE, async (world) => {
  const secret = world.write('data/secret', 'hidden');
  world.write('home/.config/cubby/config.ini', `read = ${world.path('data')}\nproject = ${world.path('data')}\nimage = absent\n`);
  const env = { CUBBY_ENV: 'LEAK=1', CUBBY_NETWORK: 'web', CUBBY_ALLOW_HOST: '*', CUBBY_MAX_LIFETIME: '1s', CUBBY_IDLE_TIMEOUT: '1s' };
  const server = await wrap(world, [], probe(world), { env });
  await server.fails(read(secret), /FileNotFound/);
  await server.says(`refused to read ${secret}: it is outside the grants; --read ${secret} would allow it`);
  assert.equal(await server.run('import time; time.sleep(2)\n(os.environ.get("LEAK"), os.listdir("/workspace"))'), '(None, [])');
  assert.equal(JSON.parse(await world.ok(['list', '--json'])).sandboxes[0].network, 'none');
  await server.fails(write('/etc/lost'), /Read-only/);
  await world.refuse(['wrap', '--network', 'web', '--', 'true'], /--network does not apply/);
});

test('a read-only folder follows the host', NATIVE, async (world) => {
  const [file, late] = [world.write('docs/file', 'old'), world.path('docs/late')];
  const server = await wrap(world, ['--read', 'docs']);
  const look = `(${read(file)}, os.path.exists('${late}'))`;
  assert.equal(await server.run(look), "('old', False)");
  fs.renameSync(world.write('docs/draft', 'new'), file);
  world.write(late, '');
  await eventually(async () => await server.run(look) === "('new', True)", 'the changes to show');
  await server.fails(write(file), /Read-only/);
});

test('a watched folder passes on events and locks, and no write, socket or credential', NATIVE, async (world) => {
  const [docs, database] = [folder(world, 'docs'), world.path('docs/data.db')];
  world.write('docs/.env', 'KEY=made-up');
  const writer = spawn('python3', ['-c', `import sqlite3, sys
db = sqlite3.connect('${database}', isolation_level=None)
db.execute('create table t (a)'); db.execute('begin exclusive'); print(flush=True); sys.stdin.read()`]);
  world.cleanups.push(() => writer.kill());
  await once(writer.stdout, 'data');
  const listen = `import ctypes, select, sqlite3\nlibc = ctypes.CDLL(None); fd = libc.inotify_init()\nlibc.inotify_add_watch(fd, b'${docs}', 0x100)`;
  const query = `sqlite3.connect('file:${database}?mode=ro', uri=True, timeout=0).execute('select * from t').fetchall()`;
  const [plain, watching] = [await wrap(world, ['--read', docs]), await wrap(world, ['--watch', docs])];
  await plain.run(listen);
  await plain.says(`--read passes on no events; --watch ${docs} would allow it`);
  await plain.run(query);
  await plain.says(`torn state; --watch ${docs} would allow it`);

  await watching.run(listen);
  await watching.fails(query, /database is locked/);
  const socket = net.createServer();
  world.cleanups.push(() => socket.close());
  await once(socket.listen(`${docs}/late`), 'listening');
  assert.match(await watching.run('select.select([fd], [], [], 60)\nos.read(fd, 99)'), /late/);
  await watching.fails('import socket\nsocket.socket(socket.AF_UNIX)', /PermissionError/);
  await watching.fails(write(`${docs}/new`), /Read-only/);
  await watching.fails(read(`${docs}/.env`), /PermissionError/);
  assert.doesNotMatch(watching.log(), /--watch/);
});

test('a published port takes a callback at its own number, and one that is taken stops the start', NATIVE, async (world) => {
  const holder = net.createServer().listen(0, '127.0.0.1');
  await once(holder, 'listening');
  const { port } = holder.address();
  await world.refuse(['wrap', '--publish', `${port}`, '--', 'true'], new RegExp(`--publish ${port}: .*already in use`));
  await once(holder.close(), 'close');
  const serve = `import http.server as h, threading
threading.Thread(target=h.HTTPServer(('localhost', ${port}), h.SimpleHTTPRequestHandler).serve_forever, daemon=True).start()`;
  const closed = await wrap(world, []);
  await closed.run(serve);
  await closed.says(`--publish ${port} would allow it`);
  await assert.rejects(fetch(`http://127.0.0.1:${port}/`));
  await (await wrap(world, ['--publish', `${port}`])).run(serve);
  assert.equal((await fetch(`http://localhost:${port}/?code=1`)).status, 200);
});

test('the model is told when a file that it named lands where the user will not find it', NATIVE, async (world) => {
  const [kept, lost] = [`${folder(world, 'home/notes')}/a.md`, world.path('home/todo.md')];
  const server = await wrap(world, ['--write', '~/notes'], [...reference('filesystem'), world.home]);
  assert.equal((await server.raw('write_file', { path: kept, content: 'x' })).content.length, 1);
  for (const path of [lost, '~/todo.md']) {
    const { isError, content } = await server.raw('write_file', { path, content: 'x' });
    assert.ok(isError);
    assert.match(content.at(-1).text, /todo.md was changed only inside this server's sandbox/);
  }
  assert.equal(await server.call('read_text_file', { path: lost }), 'x');
  await server.says(`refused to write ${lost}: it is outside the grants, so nothing reached the host`);
  assert.ok(!fs.existsSync(lost));
});

test('each server has a private home that lasts', NATIVE, async (world) => {
  world.write('home/.ssh/id', 'key');
  world.write('home/notes/a', 'granted');
  const sh = (script, ...flags) => world.cli(['wrap', ...flags, '--', 'sh', '-c', script]);
  const count = 'cd; echo x >>.count; wc -l <.count >&2';
  assert.equal((await sh(count)).stderr, '1\n');
  assert.equal((await sh(count)).stderr, '2\n');
  assert.equal((await sh(`${count} # another`)).stderr, '1\n');
  assert.equal((await sh(count, '--name', 'same')).stderr, '1\n');
  assert.equal((await sh(`${count} # another`, '--name', 'same')).stderr, '2\n');
  assert.deepEqual(fs.readdirSync(world.home).sort(), ['.ssh', 'notes']);
  assert.equal((await sh('cat ~/.ssh/id')).status, 1);
  assert.equal((await sh('cat ~/notes/a', '--read', '~/notes')).stderr, 'granted\n');
  assert.match((await sh('mkdir ~/notes; echo b >~/notes/b')).stderr, /nothing reached the host; --write \S+\/notes would/);
  const whole = await sh('cat ~/.ssh/id', '--read', '~', '--read', '~/.ssh');
  assert.match(whole.stderr, /warning: the server can read your whole home directory.*\nkey/);
});

test('a writable grant passes on no socket, FIFO or set-id bit', NATIVE, async (world) => {
  const work = folder(world, 'work');
  const listen = async (name) => {
    const listener = net.createServer((socket) => socket.on('error', () => {}).end('host'));
    world.cleanups.push(() => listener.close());
    await once(listener.listen(`${work}/${name}`), 'listening');
  };
  const connect = (name) => `import socket; s = socket.socket(socket.AF_UNIX); s.connect('${work}/${name}')\ns.recv(9)`;
  await listen('old');
  execFileSync('mkfifo', [`${work}/fifo`]);
  fs.chmodSync(world.write('work/set-id', 'program'), 0o4755);
  const [server, trusted] = [await wrap(world, ['--write', work]), await wrap(world, ['--write', work, '--unix-sockets'])];
  await listen('new');
  await server.fails(connect('new'), /PermissionError/);
  await server.fails('import socket\nsocket.socketpair(type=socket.SOCK_DGRAM)', /PermissionError/);
  await server.run('socket.socketpair()');
  assert.equal(await trusted.run(connect('new')), "b'host'");
  await trusted.fails(connect('old'), /Refused|Read-only/);
  assert.equal(await server.run(`import stat\nstat.S_ISFIFO(os.stat('${work}/fifo').st_mode)`), 'False');

  await server.fails(`open('${work}/set-id', 'r+')`, /Read-only/);
  await server.run(`${write(`${work}/own`)}\nos.chmod('${work}/own', 0o755)`);
  for (const mode of ['0o4755', '0o2755']) {
    await server.fails(`os.chmod('${work}/own', ${mode})`, /PermissionError/);
    await server.fails(`os.open('${work}/other', os.O_CREAT, ${mode})`, /PermissionError/);
    await server.fails(`os.open('${work}', os.O_TMPFILE | os.O_RDWR, ${mode})`, /PermissionError/);
    await server.fails(`os.mknod('${work}/other', stat.S_IFREG | ${mode})`, /PermissionError/);
  }
  assert.equal(fs.statSync(`${work}/own`).mode & 0o7777, 0o755);
});

test('under root, what a server writes belongs to the owner of the grant', { needs: ['native', 'stdio', 'root'] }, async (world) => {
  const work = folder(world, 'work');
  fs.chownSync(work, 1234, 1235);
  const server = await wrap(world, ['--write', work]);
  await server.run(write(`${work}/file`));
  for (const id of [1, 1234]) await server.fails(`os.chown('${work}/file', ${id}, ${id})`, /Error/);
  const { uid, gid } = fs.statSync(`${work}/file`);
  assert.deepEqual([uid, gid], [1234, 1235]);
});

test('a writable grant gives no hold on cubby\'s files or on the next start', NATIVE, async (world) => {
  world.env.CUBBY_STATE_DIR = world.state = world.path('home/.local/state/cubby');
  const [config, locked] = [world.path('home/.config'), folder(world, 'home/a/locked')];
  const server = await wrap(world, ['--write', '~', '--read', locked]);
  await server.says('warning: the server can write to your whole home directory');
  await server.run(write(`${config}/other`));
  assert.equal(await server.run(`os.listdir('${world.state}')`), '[]');
  await server.fails(write(`${config}/cubby/config.ini`), /Read-only/);
  await server.says("no grant can show cubby's own files");
  await server.fails(write(`${locked}/file`), /Read-only/);
  for (const path of [config, `${config}/cubby`, world.path('home/.local'), world.path('home/a')])
    await server.fails(`os.rename('${path}', '${path}-moved')`, /busy/);

  const refuse = (flags, pattern) => world.refuse(['wrap', ...flags, '--', 'true'], pattern);
  const work = folder(world, 'work');
  fs.symlinkSync(world.home, `${work}/link`);
  await refuse(['--write', work, '--read', `${work}/link/a`], /through the link \S+work\/link/);
  await refuse(['--write', work, '--policy', world.write('work/policy.ini', 'version = 1')], /could grant itself more/);
  await refuse(['--write', work, '--audit-log', `${work}/log`], /cannot be hidden inside a writable grant/);
  await refuse(['--write', world.state], /cubby's own state/);
  await refuse(['--write', '/proc'], /--write \/proc/);
  fs.symlinkSync(world.write('other/secret.py', 'print("leaked")'), `${work}/server.py`);
  assert.doesNotMatch((await world.cli(['wrap', '--write', work, '--', 'python3', `${work}/server.py`])).stderr, /leaked/);
  await world.ok(['wrap', '--write', `${work}/link/a`, '--', 'touch', `${work}/link/a/through`]);
  assert.ok(fs.existsSync(world.path('home/a/through')));
});

test('what a server leaves behind steers nothing at its next start', NATIVE, async (world) => {
  const [work, docs] = [folder(world, 'work'), folder(world, 'home/a/docs')];
  const plant = `mv ~/a ~/old && mkdir ~/a && ln -s /usr/share ~/a/docs`;
  await world.ok(['wrap', '--name', 'one', '--read', docs, '--', 'sh', '-c', plant]);
  await world.refuse(['wrap', '--name', 'one', '--read', docs, '--', 'true'], /left a link/);

  const away = folder(world, 'away');
  await world.refuse(['wrap', '--write', work, '--learn', '--output', `${folder(world, 'work/out')}/p.ini`, '--',
    'sh', '-c', `rmdir ${work}/out && ln -s ${away} ${work}/out`], /link that the server could have made/);
  assert.deepEqual(fs.readdirSync(away), []);

  const asked = world.path('asked');
  world.write('home/.pyenv/shims/tool', '#!/bin/sh\nexit 1', 0o755);
  world.write('home/.pyenv/bin/pyenv', `#!/bin/sh\necho "$PWD $PATH" >${asked}; echo /bin/true`, 0o755);
  const options = { cwd: work, env: { PATH: `${work}/bin:${world.home}/.pyenv/shims:${world.env.PATH}` } };
  await world.refuse(['wrap', '--write', '~/.pyenv', '--', 'tool'], /would run unconfined/, options);
  assert.ok(!fs.existsSync(asked));
  await world.ok(['wrap', '--', 'tool'], options);
  assert.ok(fs.readFileSync(asked, 'utf8').startsWith(`${work} ${work}/bin:`));
  await world.ok(['wrap', '--write', work, '--', 'tool'], options);
  assert.ok(!fs.readFileSync(asked, 'utf8').includes(work));

  for (const name of ['node', 'npm']) world.write(`work/bin/${name}`, '#!/bin/sh\nexit 1', 0o755);
  await world.refuse(['wrap', '--write', work, '--install', '--', 'npx', 'any'], /installer would use .* --write grant/, options);
  await world.refuse(['wrap', '--install', '--', 'uvx', '--python', `${work}/bin/npm`, 'any'], /is no Python/);
});

test('a folder that cannot be examined is covered', { needs: ['native', 'stdio', 'root'] }, async (world) => {
  const closed = folder(world, 'work/closed');
  fs.chmodSync(world.write('work/closed/set-id', 'program'), 0o4755);
  fs.chownSync(closed, 0, 1235);
  fs.chmodSync(closed, 0o100);
  assert.match((await world.cli(['wrap', '--write', 'work', '--', 'cat', `${closed}/set-id`])).stderr, /No such file/);
});

test('a server cannot send escape sequences to a terminal', NATIVE, async (world) => {
  const shown = execFileSync('python3', ['-c', 'import pty, sys; pty.spawn(sys.argv[1:])', ...world.prefix, CUBBY,
    'wrap', '--check', '--', 'printf', 'a\\033[8m\\tb\\n'], { env: world.env, encoding: 'utf8' });
  assert.match(shown, /a\\x1b\[8m\tb\r\n/i);
});

test('no tool can see or use a wrapped server\'s sandbox', NATIVE, async (world) => {
  const wrapped = await wrap(world, []);
  const [id] = world.stored('sandboxes');
  const tools = await world.mcp();
  for (const [name, args] of [['sandbox_run', { sandbox_id: id, command: 'true' }], ['sandbox_create', { from: id }],
    ['sandbox_read_file', { sandbox_id: id, path: '/etc/passwd' }],
    ['sandbox_network', { sandbox_id: id, network: 'web' }], ['sandbox_restart', { sandbox_id: id }]])
    await tools.refuse(name, args, /^not_found: there is no sandbox/);
  assert.equal((await tools.call('sandbox_destroy', { sandbox_id: id })).destroyed, false);
  assert.deepEqual((await tools.call('sandbox_list')).sandboxes, []);
  assert.equal(await world.ok(['exec', id, '--', 'echo', 'the operator can']), 'the operator can\n');
  assert.equal(await wrapped.run('1 + 1'), '2');
});

test('exactly the allowed hosts are reached, and each refusal names its grant', NATIVE, async (world) => {
  const network = await privateNetwork(world);
  const site = await network.site(['api.example.com', 'other.example.com']);
  await network.site('db.example.com', undefined, { address: '127.0.0.1', httpPort: 8080, httpsPort: 8443 });
  const get = (url) => `import urllib.request\nurllib.request.urlopen('${url}').read()`;
  const server = await wrap(world, ['--allow-host', 'api.example.com']);
  assert.match(await server.run(get('http://api.example.com/')), /hello/);
  await server.fails(get('http://other.example.com/'), /URLError/);
  await server.says('--allow-host other.example.com would allow it');
  await server.fails(get('http://localhost:8080/'), /URLError/);
  await server.says('--allow-private 127.0.0.1:8080 would allow it');
  assert.deepEqual(site.requests, ['GET api.example.com/']);
  assert.ok(world.audit().some((entry) => entry.grant === '--allow-host other.example.com'));
  assert.match(await (await wrap(world, ['--allow-private', '127.0.0.1:8080'])).run(get('http://localhost:8080/')), /hello/);
  const offline = await wrap(world, []);
  await offline.fails(get(`http://${site.address}/`), /URLError/);
  await offline.says(`--allow-host ${site.address} would allow it`);
});

test('secrets come by name or from a file, and a missing one stops the start', NATIVE, async (world) => {
  const file = world.write('secrets', '\ufeff# keys\r\nexport A="one # two"\r\nB=x:y=z\r\n');
  const show = ['--', 'sh', '-c', 'echo "$A|$B|$C" >&2'];
  assert.equal((await world.cli(['wrap', '--env-file', file, '--env', 'A', '--env', 'C', ...show], { env: { C: '3' } })).stderr,
    'one # two|x:y=z|3\n');
  await world.refuse(['wrap', '--env', 'C', ...show], /--env C: it is not set/);
  await world.refuse(['wrap', '--env', 'C', ...show], /--env C: it is empty/, { env: { C: '' } });
  await world.refuse(['wrap', '--env-file', 'absent', ...show], /absent: No such file/);
  const { stderr } = await world.refuse(['wrap', '--env-file', world.write('bad', 'A=1\nsk-secret-value'), ...show], /line 2/);
  assert.doesNotMatch(stderr, /sk-secret/);
});

test('a program is found under nvm, pyenv and a virtual environment, and nothing beside it', NATIVE, async (world) => {
  const started = async (command, env) => {
    const result = await world.cli(['wrap', '--', ...command], { env });
    assert.equal(result.status, 0, result.stderr);
    return result.stderr;
  };
  const prefix = world.path('home/.nvm/versions/node/v20');
  world.write(`${prefix}/etc/npmrc`, 'token');
  world.write(`${prefix}/bin/node`, `#!/bin/sh\nexport UNDER=nvm; exec ${process.execPath} "$@"`, 0o755);
  world.write(`${prefix}/lib/node_modules/tool/node_modules/word/index.js`, 'exports.text = "hello"');
  world.write(`${prefix}/lib/node_modules/tool/cli.js`, '#!/usr/bin/env node\n' +
    `console.log(require('word').text, process.env.UNDER, require('fs').existsSync('${prefix}/etc/npmrc'))`, 0o755);
  fs.symlinkSync('../lib/node_modules/tool/cli.js', `${prefix}/bin/tool`);
  assert.match(await started(['tool'], { PATH: `${prefix}/bin:${world.env.PATH}` }), /hello nvm false/);

  const version = world.path('home/.pyenv/versions/3');
  world.write(`${version}/lib/marker`, 'its library');
  fs.cpSync('/bin/bash', `${version}/bin/python3`, { dereference: true });
  world.write('home/.pyenv/shims/python3', '#!/bin/sh\nexit 1', 0o755);
  world.write('home/.pyenv/bin/pyenv', `#!/bin/sh\n[ "$1" = which ] && echo ${version}/bin/$2`, 0o755);
  assert.match(await started(['python3', '-c', `cat ${version}/lib/marker`], { PATH: `${world.home}/.pyenv/shims:${world.env.PATH}` }),
    /its library/);

  const project = world.path('home/project');
  execFileSync('/usr/bin/python3', ['-m', 'venv', '--without-pip', `${project}/.venv`]);
  world.write(`${project}/.venv/lib/${fs.readdirSync(`${project}/.venv/lib`)[0]}/site-packages/word.py`, 'TEXT = "hello"');
  for (const [name, text] of Object.entries({ 'pyproject.toml': '', '.env': 'KEY=1', 'parts/helper.py': 'N = 2', 'main.py': PROBE_SOURCE }))
    world.write(`${project}/${name}`, text);
  const server = await wrap(world, [], ['.venv/bin/python', 'main.py'], { cwd: project });
  assert.equal(await server.run('import word, parts.helper\nword.TEXT * parts.helper.N'), 'hellohello');
  await server.fails(read('.env'), /FileNotFound/);
  await server.says(`--read ${project}/.env would allow it`);
  await server.fails(write('main.py'), /Read-only/);

  const key = world.write('home/.ssh/id', 'key');
  const greedy = world.write('greedy/server', `#!/usr/bin/env -S cat ${key}\n`, 0o755);
  assert.match((await world.cli(['wrap', '--', greedy])).stderr, /id: No such file/);
  const script = world.write('home/bin/deploy', '#!/bin/cat\ntoken', 0o755);
  assert.doesNotMatch((await world.cli(['wrap', '--', world.write('greedy/other', `#!${script}\n`, 0o755)])).stderr, /token/);
  assert.match((await world.cli(['wrap', '--', script])).stderr, /token/);
});
