// A real Debian, Debian's docker-registry on loopback, apt, and a musl program.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import {
  becomeUserWithRange, debianArchive, digestOf, file, importLayers, link, ociImage, ociIndex, shellIn,
} from '../lib/images.js';
import { assert, eventually, isRoot, test } from '../lib/world.js';

const LOGIN = Buffer.from('me:secret').toString('base64');

async function startRegistry(world) {
  const users = world.write('htpasswd', execFileSync('htpasswd', ['-Bbn', 'me', 'secret']));
  const config = world.write('registry.yml', JSON.stringify({
    version: '0.1',
    storage: { filesystem: { rootdirectory: world.path('registry') } },
    http: { addr: '127.0.0.1:0' },
    auth: { htpasswd: { realm: 'tests', path: users } },
  }));
  const server = spawn('docker-registry', ['serve', config], { stdio: ['ignore', 'ignore', 'pipe'] });
  const ended = once(server, 'close');
  world.cleanups.push(() => server.kill() && ended);
  let log = '';
  server.stderr.on('data', (data) => { log += data; });
  return eventually(() => /listening on (127\.0\.0\.1:\d+)/.exec(log)?.[1], 'the registry to listen');
}

async function push(host, repository, tag, images) {
  const send = async (method, url, body, type = 'application/octet-stream') => {
    const response = await fetch(url, { method, body, headers: { authorization: `Basic ${LOGIN}`, 'content-type': type } });
    assert.ok(response.ok, await response.text());
    return response.headers.get('location');
  };
  const base = `http://${host}/v2/${repository}`, index = ociIndex(images);
  for (const { manifest, top } of images) {
    for (const { digest } of [manifest.config, ...manifest.layers])
      await send('PUT', `${await send('POST', `${base}/blobs/uploads/`)}&digest=${digest}`, index.blobs.get(digest));
    await send('PUT', `${base}/manifests/${top.digest}`, index.blobs.get(top.digest), top.mediaType);
  }
  await send('PUT', `${base}/manifests/${tag}`, index.blobs.get(index.top.digest), index.top.mediaType);
}

test('Debian is pulled from docker-registry', async (world) => {
  const host = await startRegistry(world), name = `${host}/os/debian:test`;
  const layers = [fs.readFileSync(debianArchive()), [file('etc/.wh.issue'), file('added', 'on top\n')]];
  await push(host, 'os/debian', 'test',
    [ociImage([[file('foreign')]], { architecture: 'mips' }), ociImage(layers, { env: ['FROM=image'] })]);
  await world.refuse(['image', 'pull', name], /wants a log-in/);
  world.write('home/.docker/config.json', JSON.stringify({ auths: { [host]: { auth: LOGIN } } }));
  await world.refuse(['image', 'pull', `${name}-absent`], /HTTP 404/);
  await world.ok(['image', 'pull', name]);
  assert.equal(await shellIn(world, name, 'cat /added; echo $FROM; stat -c %h /usr/bin/perl; dpkg --verify | grep -v " /usr/share/"'),
    'on top\nimage\n2\nmissing   c /etc/issue\n');
});

/** A repository whose package needs another, makes a user, and gives that user a folder. */
function aptRepository(world) {
  world.write('greeter/usr/bin/greet', '#!/bin/sh\ncat /usr/share/greeting\n', 0o755);
  world.write('greeter/DEBIAN/postinst', '#!/bin/sh -e\nuseradd -u 900 greeter\ninstall -d -m 700 -o greeter /var/lib/greeter\n', 0o755);
  world.write('words/usr/share/greeting', 'hello\n');
  const stanzas = Object.entries({ greeter: 'Depends: words\n', words: '' }).map(([name, more]) => {
    const control = `Package: ${name}\nVersion: 1\nArchitecture: all\nMaintainer: tests\n${more}Description: a test\n`;
    world.write(`${name}/DEBIAN/control`, control);
    const archive = world.write(`repository/${name}.deb`, '');
    execFileSync('dpkg-deb', ['--root-owner-group', '--build', world.path(name), archive]);
    const data = fs.readFileSync(archive);
    return `${control}Filename: ./${name}.deb\nSize: ${data.length}\nSHA256: ${digestOf(data).slice('sha256:'.length)}\n`;
  });
  world.write('repository/Packages', stanzas.join('\n'));
  return world.path('repository');
}

async function checkApt(world, repository) {
  await world.ok(['image', 'import', debianArchive(), 'debian-test']);
  const [{ subordinate_ids: wide }] = JSON.parse(await world.ok(['image', 'list', '--json'])).images;
  // Unlike file:, copy: goes through apt's download as another user.
  const install = `rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] copy:${repository} ./' > /etc/apt/sources.list
    apt-get -qq update && apt-get -qq install -y greeter >&2`;
  const check = 'greet; stat -c %U /var/lib/greeter', expected = `hello\n${wide ? 'greeter' : 'root'}\n`;
  assert.equal(await shellIn(world, 'debian-test', `${install}\n${check}`, ['--read', repository]), expected);
  await shellIn(world, 'debian-test', 'test ! -e /usr/bin/greet');
  await world.ok(['image', 'build', '--from', 'debian-test', '--read', repository, '--run', install, 'greeter']);
  assert.equal(await shellIn(world, 'greeter', check), expected);
  return wide;
}

test('apt-get installs, in a sandbox and in a build', async (world) => {
  assert.ok(await checkApt(world, aptRepository(world)) || !isRoot);
});

test('apt-get installs for an ordinary user with subordinate ids', { needs: 'root' }, async (world) => {
  const repository = aptRepository(world);
  becomeUserWithRange(world);
  assert.ok(await checkApt(world, repository));
});

test('an image with only musl and one program runs', async (world) => {
  const source = world.write('hello.c', '#include <stdio.h>\nint main(void) { return puts("from musl") < 0; }\n');
  execFileSync('musl-gcc', ['-o', world.path('hello'), source]);
  const program = fs.readFileSync(world.path('hello'));
  const [loader] = /\/lib\/ld-musl-[\w.]+/.exec(program.toString('latin1'));
  await importLayers(world, 'musl', [[file('usr/bin/hello', program, { mode: 0o755 }),
    file('lib/libc.so', fs.readFileSync(loader), { mode: 0o755 }), link(loader, 'libc.so')]]);
  assert.equal(await world.ok(['run', '--image', 'musl', '--', 'hello']), 'from musl\n');
});
