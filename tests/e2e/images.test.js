import fs from 'node:fs';
import zlib from 'node:zlib';
import {
  becomeUserWithRange, busybox, digestOf, dockerArchive, file, folder, hardLink, importLayers, link,
  ociImage, ociLayout, shellIn, tar,
} from '../lib/images.js';
import { assert, eventually, isRoot, test } from '../lib/world.js';

const listed = async (world) => JSON.parse(await world.ok(['image', 'list', '--json'])).images;
const names = async (world) => (await listed(world)).map((image) => image.name);
const refuseImport = (world, entries, pattern) =>
  world.refuse(['image', 'import', '-', 'bad'], pattern, { input: Buffer.isBuffer(entries) ? entries : tar(entries) });

test('every kind of archive is imported, and equal layers are stored once', async (world) => {
  const root = [...busybox(), file('marker', 'here\n'), file('manifest.json', '{"of": "the root itself"}')];
  const image = ociImage([root], { compress: 'zstd' });
  const attestation = ociImage([[file('provenance')]]);
  for (const entry of ociLayout(image)) world.write(`layout/${entry.path}`, entry.data);
  const sources = {
    plain: world.write('plain.tar', tar(root)),
    gzip: world.write('plain.tgz', zlib.gzipSync(tar(root))),
    docker: world.write('docker.tar', tar(dockerArchive(image))),
    oci: world.write('oci.tar', tar(ociLayout(image))),
    signed: world.write('attested.tar', tar(ociLayout(
      { ...attestation, top: { ...attestation.top, annotations: { 'io.containerd.manifest.subject': image.top.digest } } }, image))),
    folder: world.path('layout'),
  };
  for (const [name, source] of Object.entries(sources)) {
    assert.equal(await world.ok(['image', 'import', source, name]), `${name}:latest\n`);
    assert.equal(await shellIn(world, name, 'cat /marker; pwd; id -u'), 'here\n/workspace\n0\n');
  }
  const images = await listed(world);
  assert.deepEqual(images.map((one) => one.name), Object.keys(sources).sort().map((name) => `${name}:latest`));
  assert.equal(new Set(images.map((one) => one.id)).size, 1);
  assert.ok(images[0].size_bytes >= root[1].data.length);
  assert.equal(world.stored('layers').length, 2, 'the layer and the skeleton');
  assert.match(await world.ok(['image', 'list']), /^NAME .*\nhost .*\ndocker:latest +[0-9a-f]{12} +1 /);
});

test('a layer that is a gzip of nothing changes nothing', async (world) => {
  const image = ociImage([[...busybox(), file('marker', 'here')], Buffer.alloc(0)]);
  await world.ok(['image', 'import', world.write('image.tar', tar(ociLayout(image))), 'sparse']);
  assert.equal(await shellIn(world, 'sparse', 'cat /marker'), 'here');
});

test('layers delete, replace and link as the format says', async (world) => {
  await importLayers(world, 'layered', [
    [...busybox(), file('d/gone'), file('d/kept'), file('d/tree/old'), file('opaque/old'), file('again/old'),
      file('late/old'), file('was-file'), file('was-folder/old'), folder('shared', { mode: 0o1777 }),
      file('original', 'same'), folder('usr/lib'), link('lib', 'usr/lib')],
    [file('d/.wh.gone'), file('d/.wh.tree'), file('fresh/.wh.never'), file('opaque/a'), file('opaque/.wh..wh..opq'),
      file('.wh.again'), file('again/new'), file('late/new'), file('.wh.late'), folder('was-file'),
      file('was-folder', 'now a file'), file('shared/implied'), hardLink('d/second', 'original'),
      file('one'), hardLink('d/two', './one'), file('lib/through'), folder('dated', { time: 86400 }),
      file('dated/file', '', { time: 3600 }), file('long', '', { pax: { path: `names/${'n'.repeat(200)}` } }),
      file('accent', '', { pax: { path: 'names/e\u0301' } })],
  ]);
  const seen = await shellIn(world, 'layered', `cd /; find d fresh opaque again late was-file usr | grep -v usr/local | sort
    cat was-folder d/second; echo; stat -c %a shared; stat -c %h one original; stat -c %Y dated dated/file
    readlink lib; test -e names/${'n'.repeat(200)}; test -e names/e\u0301`);
  assert.deepEqual(seen.trim().split('\n'), [
    'again', 'again/new', 'd', 'd/kept', 'd/second', 'd/two', 'fresh', 'late', 'late/new', 'opaque', 'opaque/a',
    'usr', 'usr/lib', 'usr/lib/through', 'was-file', 'now a filesame', '1777', '2', '2', '86400', '3600', 'usr/lib']);

  await importLayers(world, 'wiped', [[file('old')], [file('.wh..wh..opq'), ...busybox()]]);
  await shellIn(world, 'wiped', 'test ! -e /old');
});

test("an image's variables are set, and cannot ask for the host's", async (world) => {
  await importLayers(world, 'env', [busybox()], { env: ['PATH=/opt:/bin', 'A=b=c', 'SECRET'] });
  const run = (...flags) => world.ok(['run', '--image', 'env', ...flags, '--', 'sh', '-c', 'echo $PATH $A $SECRET'],
    { env: { SECRET: 'hush' } });
  assert.equal(await run(), '/opt:/bin b=c\n');
  assert.equal(await run('--env', 'SECRET', '--env', 'A=mine'), '/opt:/bin mine hush\n');
});

test('a hostile layer cannot write outside its folder', async (world) => {
  const outside = world.path('outside'), victim = world.write('outside/victim', 'safe');
  for (const path of [world.dir, outside, victim]) fs.chmodSync(path, 0o777);
  await refuseImport(world, [file('../../../../outside/new')], /leads out of the image/);
  await refuseImport(world, [hardLink('stolen', '../../../../outside/victim')], /leads out of the image/);
  await refuseImport(world, [hardLink('stolen', victim)], /not a file in the image/);
  await refuseImport(world, [link('a', outside), hardLink('stolen', 'a/victim')], /not a file in the image/);
  await refuseImport(world, [link('a', 'b'), link('b', 'a'), file('a/file')], /levels of symbolic links/);
  await importLayers(world, 'links', [
    [...busybox(), link('lower', outside), link('etc/hosts', victim), link('workspace', outside), link('dev', outside)],
    [file(`${outside}/absolute`), file('lower/below'), link('same', outside), file('same/beside'),
      link('up', '../../../../outside'), file('up/relative'), link('last', victim), file('last', 'changed'),
      link('mode', outside), folder('mode', { mode: 0 }), file('same/.wh.victim')],
  ]);
  assert.equal(await shellIn(world, 'links', `ls ${outside} /outside; cat /last`),
    `/outside:\nrelative\n\n${outside}:\nabsolute\nbelow\nbeside\nchanged`);
  assert.deepEqual([fs.readdirSync(outside), fs.readFileSync(victim, 'utf8')], [['victim'], 'safe']);
  assert.equal(fs.statSync(outside).mode & 0o777, 0o777);
});

test('a layer brings no device, set-id bit or overlay attribute', async (world) => {
  await importLayers(world, 'marks', [
    [...busybox(), file('d/beneath'), file('d/also')],
    [folder('d', { pax: { 'SCHILY.xattr.user.overlay.opaque': 'y' } }), { path: 'd/also', type: 'device' },
      { path: 'node', type: 'device' }, { path: 'pipe', type: 'fifo' }, file('setid', '', { mode: 0o6755 })],
  ]);
  assert.equal(await shellIn(world, 'marks', 'ls /d; test ! -e /node; test -p /pipe; stat -c %a /setid'), 'also\nbeneath\n755\n');
});

test('bad archives are refused and leave nothing', async (world) => {
  const whole = tar([file('big', Buffer.alloc(100_000, 1))]), one = ociImage([[file('a')]]);
  await refuseImport(world, Buffer.alloc(0), /archive is empty/);
  await refuseImport(world, Buffer.from('not an archive\n'.repeat(100)), /not a whole tar archive/);
  await refuseImport(world, [], /archive is empty/);
  await refuseImport(world, whole.subarray(0, 50_000), /cannot unpack 'big'/);
  await refuseImport(world, [file('huge', '', { pax: { size: 2 ** 40 } })], /at most 64 GiB/);
  await refuseImport(world, ociLayout(one, ociImage([[file('b')]])), /several images/);
  await refuseImport(world, ociLayout(one).filter((entry) => entry.data[0] !== 0x1f), /layer 1 of 1: cannot open/);
  await refuseImport(world, ociLayout(ociImage([[file('a')]], { architecture: 'mips' })), /is for linux\/mips/);
  await refuseImport(world, ociLayout(ociImage(Array(201).fill([]))), /201 layers/);
  await refuseImport(world, dockerArchive(ociImage([[file('a')]], { contents: [digestOf('other')] })), /was altered/);
  await refuseImport(world, [link('config.json', world.write('private.json', one.config)),
    ...dockerArchive(one).filter((entry) => entry.path !== 'config.json')], /cannot open 'config.json'/);
  await world.refuse(['image', 'import', 'missing.tar', 'bad'], /cannot open missing.tar/);
  await world.refuse(['image', 'import', world.home, 'bad'], /not an OCI layout/);
  await world.refuse(['image', 'import', '-', 'Bad Name'], /not an image name/);
  await world.refuse(['image', 'import', '-', 'host'], /use another name/);
  await world.refuse(['image', 'import', '-', `a@${digestOf('')}`], /only a pull/);
  assert.deepEqual([await names(world), world.stored('layers'), world.stored('trash')], [[], [], []]);
});

test('an image needs no shell, and its own links are kept', async (world) => {
  await importLayers(world, 'bare', [[busybox()[1], folder('private/etc'), file('private/etc/own', 'own\n'),
    link('etc', 'private/etc'), link('private/etc/resolv.conf', '/run/absent'), link('var/tmp', '../tmp'), file('proc')]]);
  const box = await (await world.mcp()).create({ image: 'bare' });
  const run = async (...args) => (await box.call('sandbox_run', { args: ['/bin/busybox', ...args] })).stdout;
  assert.equal(await run('cat', '/etc/own', '/etc/hostname', '/proc/self/comm'), 'own\nsandbox\nbusybox\n');
  assert.match(await run('cat', '/etc/resolv.conf'), /^nameserver/);
  assert.equal(await run('readlink', '/var/tmp'), '../tmp\n');
  await box.call('sandbox_write_files', { files: [{ path: 'note', content: 'kept' }] });
  assert.equal(await run('cat', 'note'), 'kept');
});

test('what a sandbox does to its image reaches no other', async (world) => {
  await importLayers(world, 'base', [[...busybox(), file('data', 'first\n'), file('doomed')]]);
  assert.equal(await shellIn(world, 'base', 'echo second > /data; rm /doomed; cat /data'), 'second\n');
  assert.equal(await shellIn(world, 'base', 'cat /data /doomed'), 'first\n');
});

test('an image in use is not removed, and a sandbox keeps the image that it began with', async (world) => {
  await importLayers(world, 'app', [busybox(), [file('version', '1')]]);
  await importLayers(world, 'other', [busybox(), [file('other')]]);
  await world.ok(['create', '--image', 'app', 'old']);
  await world.refuse(['image', 'rm', 'app'], /in use; first remove these sandboxes: old/);
  for (const { pid } of world.processes()) process.kill(pid, 'SIGKILL');
  await eventually(() => !world.processes().length, 'the sandbox to stop');
  await world.refuse(['image', 'rm', 'app'], /in use/);

  await importLayers(world, 'app', [busybox(), [file('version', '2')]]);
  assert.equal(await world.ok(['exec', 'old', '--', 'cat', '/version']), '1');
  await world.ok(['rm', 'old']);
  await eventually(() => !world.processes().length, 'the keeper to end');
  await world.ok(['image', 'rm', 'app']);
  assert.deepEqual([await names(world), world.stored('layers').length], [['other:latest'], 3]);
  await shellIn(world, 'other', 'test -e /other');
  await eventually(() => !world.processes().length, 'the keeper to end');
  await world.ok(['image', 'rm', 'other']);
  assert.deepEqual([world.stored('layers'), world.stored('images')], [[], []]);
  await world.refuse(['image', 'rm', 'other'], /there is no image 'other:latest'/);
});

test('an image from a newer cubby is refused and kept', async (world) => {
  await importLayers(world, 'future', [busybox()]);
  const entry = `state/images/${world.stored('images').find((name) => name.endsWith('.image'))}`;
  world.write(entry, '{"version": 2}');
  await world.refuse(['run', '--image', 'future', '--', 'sh'], /newer cubby/);
  await world.refuse(['image', 'rm', 'absent'], /no image/);
  assert.equal(world.stored('layers').length, 2);
});

test('an image that was stored for other ids is refused, and importing it again mends that', async (world) => {
  await importLayers(world, 'moved', [busybox()]);
  const entry = `${world.state}/images/${world.stored('images').find((name) => name.endsWith('.image'))}`;
  const stored = { ...JSON.parse(fs.readFileSync(entry, 'utf8')), ids: [4242, 4242, 0, 0, 0] };
  const id = digestOf(JSON.stringify(stored)).slice('sha256:'.length);
  const name = `${world.state}/images/${world.stored('images').find((one) => one.endsWith('.name'))}`;
  world.write(`state/images/${id}.image`, JSON.stringify(stored));
  world.write(name, JSON.stringify({ ...JSON.parse(fs.readFileSync(name, 'utf8')), id }));
  await world.refuse(['run', '--image', 'moved', '--', 'sh'], /stored for the ids 4242:4242.*import it again/);
  await importLayers(world, 'moved', [busybox()]);
  assert.equal(await shellIn(world, 'moved', 'echo mended'), 'mended\n');
});

test('a build keeps what its steps did, and a failed one keeps nothing', async (world) => {
  await importLayers(world, 'base', [[...busybox(), file('old'), file('tree/old')]], { env: ['FROM=base'] });
  const build = (...args) => ['image', 'build', '--from', 'base', ...args];
  const script = world.write('steps.sh', 'rm -r /old /tree\nmkdir /tree\necho $WHO $TOKEN > /tree/new\n');
  await world.ok(build('--set-env', 'WHO=me', '--script', script, '--env', 'TOKEN=t', '--run', 'cat; echo 2 >> /tree/new', 'built'),
    { input: 'not for the steps' });
  await world.ok(['image', 'build', '--from', 'built', '--run', 'touch /more', 'again']);
  await world.refuse(build('--run', 'touch /half', '--run', 'exit 3', 'built'), /step 2 failed: it exited with status 3/);
  await world.refuse(build('built'), /nothing to do/);
  await world.refuse(build('--set-env', 'HOME', 'built'), /NAME=VALUE/);
  await world.refuse(build('--script', 'absent', 'built'), /cannot read absent/);
  await world.refuse(['image', 'build', '--from', 'host', '--run', 'true', 'built'], /other than host/);
  assert.deepEqual(world.stored('sandboxes'), []);
  await world.ok(['image', 'rm', 'base']);
  assert.equal(await shellIn(world, 'built', 'test ! -e /half'), '');
  assert.equal(await shellIn(world, 'again', 'test ! -e /old; test -e /more; cat /tree/*; echo $FROM $WHO $TOKEN'),
    'me t\n2\nbase me\n');
});

const OWNED = [...busybox(), file('etc/passwd', 'root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/:/bin/sh\n'),
  folder('home', { uid: 1000, mode: 0o700 }), file('home/own', 'x', { uid: 1000, mode: 0o600 }),
  file('far', '', { uid: 200_000 })];

/** Kills an import halfway through a layer. Returns the status file of the process that unpacked. */
async function killImport(world) {
  const child = world.spawn(['image', 'import', '-', 'half']);
  child.stdin.write(tar([...OWNED, file('padding', Buffer.alloc(2 ** 20))]).subarray(0, -5000));
  await eventually(() => world.stored('trash').some((name) => fs.existsSync(`${world.state}/trash/${name}/tree/far`)),
    'the layer to be half written');
  const tool = world.processes().find((one) => one.parent === child.pid);
  const helper = world.processes().find((one) => one.parent === tool.pid);
  const status = [tool, helper].map(({ pid }) => fs.readFileSync(`/proc/${pid}/status`, 'utf8'));
  child.kill('SIGKILL');
  await eventually(() => !fs.existsSync(`/proc/${helper.pid}/cwd`) && !world.processes().length, 'the import to end');
  return status;
}

test('an import runs confined, and one that is killed leaves only what the next clears', async (world) => {
  const [tool, helper] = await killImport(world);
  const filters = (status) => Number(/Seccomp_filters:\s+(\d+)/.exec(status)[1]);
  assert.equal(filters(helper), filters(tool) + 1);
  assert.doesNotMatch(helper, /Uid:\s+0\s/);
  assert.deepEqual([await names(world), world.stored('layers'), world.stored('trash').length], [[], [], 1]);
  await importLayers(world, 'whole', [OWNED]);
  assert.deepEqual(world.stored('trash'), []);
});

test('checkpoints and forks work on an image, and a fork keeps it in use', async (world) => {
  await importLayers(world, 'base', [OWNED], { env: ['FROM=image'] });
  const server = await world.mcp(), box = await server.create({ image: 'base' });
  await box.sh('rm /far; echo saved > /home/own');
  await box.call('sandbox_checkpoint', { name: 'one' });
  await box.sh('rm -r /home');
  const fork = await server.create({ from: `${box.id}@one` });
  await box.call('sandbox_destroy');
  await world.refuse(['image', 'rm', 'base'], new RegExp(`sandboxes: ${fork.id}$`, 'm'));
  assert.equal(await fork.sh('test ! -e /far && cat /home/own && echo $FROM'), 'saved\nimage\n');
});

test('owners are kept where there are ids for them', async (world) => {
  await importLayers(world, 'owned', [OWNED]);
  const [{ subordinate_ids: wide }] = await listed(world);
  assert.ok(wide || !isRoot);
  assert.equal(await shellIn(world, 'owned', 'chown 7 /bin; stat -c %u /home/own /far /bin'),
    wide ? '1000\n65534\n7\n' : '0\n0\n0\n');
});

test("an ordinary user's subordinate ids are used, and their files can be removed", { needs: 'root' }, async (world) => {
  becomeUserWithRange(world);
  await importLayers(world, 'owned', [OWNED]);
  await world.ok(['image', 'build', '--from', 'owned', '--run', 'su user -c "mkdir -m 700 /home/a; touch /home/a/b"', 'built']);
  assert.equal(await shellIn(world, 'built', 'stat -c %u /home/own /home/a/b; su user -c "id -u"'), '1000\n1000\n1000\n');
  const owners = world.stored('layers').map((key) =>
    fs.statSync(`${world.state}/layers/${key}/tree/home/own`, { throwIfNoEntry: false })?.uid);
  assert.deepEqual(owners.filter(Boolean), [1500000999]);
  await refuseImport(world, [...OWNED, file('../out')], /leads out/);
  await eventually(() => !world.processes().length, 'the keepers to end');
  await killImport(world);
  await world.ok(['image', 'rm', 'owned', 'built']);
  assert.deepEqual([world.stored('layers'), world.stored('trash')], [[], []]);

  // newuidmap is powerless under no-new-privileges.
  world.prefix.push('setpriv', '--no-new-privs');
  await importLayers(world, 'owned', [OWNED]);
  assert.equal(await shellIn(world, 'owned', 'stat -c %u /home/own'), '0\n');
});
